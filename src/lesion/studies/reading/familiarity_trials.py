"""Sparsity on ladders of recall, under an intervention, and while facts are learned."""

from contextlib import nullcontext
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from lesion.errors import LesionError
from lesion.gauges.sparsity import sparsity_of
from lesion.gauges.states import blocks_of, encoded, last_states
from lesion.runs.rehearsal import extrapolated
from lesion.runs.trials import Trial, Workspace
from lesion.studies.networks.language import SmallModel
from lesion.studies.reading.pretrained import Pretrained
from lesion.studies.stimuli import facts
from lesion.studies.train import Metrics
from lesion.value import Value

GAUGES = ("top_5_energy", "hoyer")
VIEWS = ("before the final norm", "after it", "after it, without the largest 1%")

# Any power above 1 makes a state sparser. This one adds less than the paper reports.
_PLANTED_POWER = 1.02


def reshaped(hidden: Tensor, power: float, control: bool = False) -> Tensor:
    """Each entry to a power, at the old norm: sparser above 1, and denser below.

    The `control` moves each entry as far, but up or down by a fixed coin for each dimension.
    """

    def rescaled(values: Tensor) -> Tensor:
        return nn.functional.normalize(values, dim=-1) * hidden.norm(dim=-1, keepdim=True)

    changed = rescaled(hidden.sign() * hidden.abs() ** power)
    if not control:
        return changed
    coins = torch.randint(2, hidden.shape[-1:], generator=torch.Generator().manual_seed(0))
    return rescaled(hidden + (changed - hidden) * (2 * coins - 1).to(hidden))


class Recalled(Value):
    """In order by list, and within it by question. `gauges` is by view, and then by gauge.

    `planted` is the top-5% energy after the final norm, of states made a little sparser there.
    """

    margin: list[float]
    gauges: dict[str, dict[str, list[float]]]
    planted: list[float]


class Ladder(Trial[Recalled]):
    """Easy, hard and strange questions about each of `items` lists.

    The `power` is applied to the output of the block three quarters of the way up.
    """

    version: ClassVar[int] = 2

    model: Pretrained
    items: int
    seed: int
    power: float = 1
    control: bool = False

    @property
    def label(self) -> str:
        if self.power == 1:
            return "intact"
        return f"{'sparser' if self.power > 1 else 'denser'}{', control' * self.control}"

    def run(self, workspace: Workspace) -> Recalled:
        model, tokenizer = self.model.load(workspace.device)
        rows, blocks = self._items(tokenizer), blocks_of(model)
        sequences = encoded(model, tokenizer, [row["prompt"] for row in rows])
        if len(set(map(len, sequences))) > 1:
            raise LesionError("this tokenizer doesn't give all the lists one length")
        forced = blocks[3 * len(blocks) // 4 - 1].register_forward_hook
        with nullcontext() if self.power == 1 else forced(self._force):
            margins = self.model.margins(rows, workspace.device)
            # Under an intervention, a sample shows how far the sparsity moved.
            gauged = sequences if self.power == 1 else sequences[: 4 * len(facts.QUESTIONS)]
            before, after = last_states(model, gauged, lambda s: s[:, -2:], self.label).unbind(1)
        # A few dimensions are huge for every input, and would set any gauge by themselves.
        ordinary = after.abs().mean(dim=0).argsort()[: -max(1, after.shape[1] // 100)]
        views = dict(zip(VIEWS, (before, after, after[:, ordinary]), strict=True))
        return Recalled(
            margin=margins.tolist(),
            gauges={
                view: {gauge: sparsity_of(states)[gauge].tolist() for gauge in GAUGES}
                for view, states in views.items()
            },
            planted=sparsity_of(reshaped(after, _PLANTED_POWER))[GAUGES[0]].tolist(),
        )

    def rehearse(self, device: torch.device) -> tuple[Recalled, float]:
        like = {"power": 1, "control": False}
        return extrapolated(lambda n: self.changed(**like, items=n), self.items, device, 2)

    def _force(self, _: nn.Module, __: Any, output: Any) -> Any:
        if isinstance(output, tuple):
            return self._force(_, __, output[0]), *output[1:]
        return reshaped(output, self.power, self.control)

    def _items(self, tokenizer: Any) -> list[dict[str, Any]]:
        def whole(words: list[str]) -> list[str]:
            return [word for word in words if len(tokenizer.tokenize(f" {word}")) == 1]

        # A tokenizer numbers its rarest pieces last.
        last = range(int(0.9 * tokenizer.vocab_size), tokenizer.vocab_size)
        pieces = [tokenizer.decode([token]).strip() for token in last]
        rare = whole([p for p in pieces if p.isascii() and p.isalpha() and p.islower()][-300:])
        names, things = whole(facts.NAMES), whole(facts.THINGS)
        rare = [piece for piece in rare if piece not in things]
        if min(map(len, (names, things, rare))) < facts.ENTRIES:
            raise LesionError("this tokenizer has too few names and nouns that are one token")
        rng = np.random.default_rng(self.seed)
        return [row for _ in range(self.items) for row in facts.recall(names, things, rare, rng)]


class Learned(Value):
    """The checks during training, and at its end each gauge for each triple."""

    checks: list[Metrics]
    familiar: dict[str, list[float]]
    unfamiliar: dict[str, list[float]]


class Learn(Trial[Learned]):
    """Train on triples, and watch the state that predicts the tail of seen and of unseen ones."""

    learner: SmallModel
    entities: int
    relations: int
    seed: int

    @property
    def label(self) -> str:
        return f"learning facts, seed {self.seed}"

    def run(self, workspace: Workspace) -> Learned:
        rng, entities = np.random.default_rng(self.seed), self.entities
        seen, unseen = facts.knowledge_graph(entities, self.relations, rng)
        model = self.learner.build(entities + 2 * self.relations, 4, self.seed).to(workspace.device)
        # Both groups are of derived relations, so they differ only in having been trained on.
        groups = {"familiar": seen[-len(unseen) :], "unfamiliar": unseen}

        @torch.no_grad()
        def measured(model: Any, triples: list[facts.Triple]) -> dict[str, Tensor]:
            states = last_states(model, [(h, entities + r) for h, r, _ in triples])[:, -1]
            guess = model.get_output_embeddings()(states.to(workspace.device)).argmax(dim=1).cpu()
            right = (guess == torch.tensor([tail for _, _, tail in triples])).double()
            return {"accuracy": right, **{gauge: sparsity_of(states)[gauge] for gauge in GAUGES}}

        def watch(model: nn.Module) -> Metrics:
            return {
                f"{group} {name}": float(values.mean())
                for group, triples in groups.items()
                for name, values in measured(model, triples).items()
            }

        examples = [((head, entities + relation), (tail,)) for head, relation, tail in seen]
        with workspace.checkpoint(self) as checkpoint:
            history = self.learner.fit(model, examples, self.seed, checkpoint, self.label, watch)
        last = {group: measured(model, triples) for group, triples in groups.items()}
        items = {group: {g: found[g].tolist() for g in GAUGES} for group, found in last.items()}
        return Learned(checks=history.checks, **items)

    def rehearse(self, device: torch.device) -> tuple[Learned, float]:
        def sized(steps: int) -> "Learn":
            return self.changed(seed=0, learner=self.learner.changed(steps=10 * steps))

        return extrapolated(sized, self.learner.steps // 10 + 1, device, 4)
