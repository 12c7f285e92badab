"""Prune chains with a real model; and with a tiny teacher, to train students on what is left."""

import time
from functools import cache
from statistics import fmean
from typing import Any, ClassVar, Literal, get_args

import numpy as np
import torch
from torch import nn

from lesion.gauges.prune_file import Pruned, pruned
from lesion.gauges.pruning import Chain, count_deleted, greedy, log_probabilities, tokenised
from lesion.progress import track
from lesion.runs.rehearsal import extrapolated
from lesion.runs.trials import Trial, Workspace
from lesion.studies.networks.language import SmallModel, continued
from lesion.studies.reading.pretrained import Pretrained
from lesion.studies.stimuli.word_problems import Problem, Sums
from lesion.studies.train import load_weights, save_weights
from lesion.value import Value

Method = Literal["joint", "answer", "surprisal", "uniform"]
METHODS: tuple[Method, ...] = get_args(Method)
# For the controls: a second uniform draw; words alone; the subtotals, and then words.
Planted = Literal["uniform again", "words", "subtotals"]
PLANTED: tuple[Planted, ...] = get_args(Planted)

_CONTEXT, _TESTED = 64, 200
_START, _ANSWER, _END = range(3)


def deletions(
    model: nn.Module, chain: Chain, method: Method, keep: float, rng: np.random.Generator
) -> list[int]:
    if method in ("joint", "answer"):
        return greedy(model, chain, method, keep)
    if method == "surprisal":  # The most predictable tokens go first.
        order = log_probabilities(model, chain)[0].argsort(descending=True, stable=True).numpy()
    else:
        order = rng.permutation(len(chain.reasoning))
    return order[: count_deleted(chain, keep)].tolist()


def planted_order(problem: Problem, kind: Planted, rng: np.random.Generator) -> list[int]:
    """The places of the reasoning, in the order in which a control deletes them."""
    order = rng.permutation(len(problem.reasoning)).tolist()
    if kind != "uniform again":
        order.sort(key=lambda place: problem.categories[place] == "symbolic maths")
    if kind == "subtotals":
        order.sort(key=lambda place: place not in problem.subtotals)
    return order


class Labelled(Pruned):
    """With the category of each token."""

    categories: list[str]


class Survivors(Value):
    chains: list[Labelled]


class Taught(Value):
    """How often a model's own chain ends in the right answer, and how long it is."""

    accuracy: float
    tokens: float


class Shortened(Value):
    deleted: list[list[int]]


class Survive(Trial[Survivors]):
    version: ClassVar[int] = 2

    model: Pretrained
    method: Method
    chains: int
    keep: float

    @property
    def label(self) -> str:
        return f"{self.model.name}: {self.method} deletion"

    def run(self, workspace: Workspace) -> Survivors:
        (model, tokenizer), rows = self.model.load(workspace.device), []
        rng = np.random.default_rng(0)
        for problem in Sums(terms=3, largest=9).draw(self.chains, False, rng):
            words = [_spaced(problem.question), _spaced(problem.reasoning)]
            parts = [*("".join(own).strip() for own in words), problem.answer]
            chain = tokenised(model, tokenizer, parts, "a generated chain")
            row = pruned(
                model, tokenizer, parts, chain, deletions(model, chain, self.method, self.keep, rng)
            )
            # A token has the category of the word in which it ends.
            word_ends, token_ends = (np.cumsum([*map(len, own)]) for own in (words[1], row.tokens))
            owners = np.searchsorted(word_ends, token_ends).clip(max=len(word_ends) - 1)
            rows.append(Labelled(**dict(row), categories=[problem.categories[o] for o in owners]))
        return Survivors(chains=rows)

    def rehearse(self, device: torch.device) -> tuple[Survivors, float]:
        return extrapolated(lambda n: self.changed(chains=n), self.chains, device, 2)


class Teach(Trial[Taught]):
    """A model of one token a word, trained on whole chains."""

    version: ClassVar[int] = 2

    shape: SmallModel
    largest: int
    chains: int

    @property
    def label(self) -> str:
        return "the teacher"

    def run(self, workspace: Workspace) -> Taught:
        chains = [_chain(problem, self.largest) for problem in self.drawn()]
        model, scores = _learn(self, self.shape, chains, self.largest, 0, workspace)
        save_weights(model.transformer, workspace.folder(self) / "weights.safetensors")
        return scores

    def rehearse(self, device: torch.device) -> tuple[Taught, float]:
        return extrapolated(
            lambda n: self.changed(shape=self.shape.changed(steps=n)), self.shape.steps, device
        )

    def drawn(self) -> list[Problem]:
        return _sums(self.largest).draw(self.chains, False, np.random.default_rng(1))

    def load(self, workspace: Workspace) -> nn.Module:
        model = _build(self.shape, self.largest, 0)
        load_weights(model.transformer, workspace.folder(self) / "weights.safetensors")
        return model.to(workspace.device)


class Shorten(Trial[Shortened]):
    """The teacher prunes its first `chains`. `seed` is for the methods that delete at random."""

    version: ClassVar[int] = 2

    teacher: Teach
    method: Method | Planted
    chains: int
    keep: float
    seed: int = 0

    @property
    def label(self) -> str:
        return f"the teacher: {self.method} deletion, seed {self.seed}"

    def run(self, workspace: Workspace) -> Shortened:
        return self._shorten(self.teacher.load(workspace), self.chains)

    def rehearse(self, device: torch.device) -> tuple[Shortened, float]:
        model, started = _build(self.teacher.shape, self.teacher.largest, 0), time.monotonic()
        return self._shorten(model.to(device), 2), (time.monotonic() - started) * self.chains / 2

    def _shorten(self, model: nn.Module, count: int) -> Shortened:
        rng, deleted = np.random.default_rng([self.seed, *self.method.encode()]), []
        for problem in track(self.teacher.drawn()[:count], self.label):
            chain = _chain(problem, self.teacher.largest)
            match self.method:
                case "uniform again" | "words" | "subtotals":
                    order = planted_order(problem, self.method, rng)
                    deleted.append(order[: count_deleted(chain, self.keep)])
                case _:
                    deleted.append(deletions(model, chain, self.method, self.keep, rng))
        return Shortened(deleted=deleted)


class Distil(Trial[Taught]):
    """A student of the teacher's first `chains`: shortened, whole, or without their reasoning."""

    version: ClassVar[int] = 2

    teacher: Teach
    source: Shorten | Literal["whole", "none"]
    shape: SmallModel
    chains: int
    seed: int

    @property
    def kind(self) -> str:
        return self.source if isinstance(self.source, str) else self.source.method

    @property
    def label(self) -> str:
        return f"student of {self.kind} chains, seed {self.seed}"

    def run(self, workspace: Workspace) -> Taught:
        chains = [_chain(p, self.teacher.largest) for p in self.teacher.drawn()[: self.chains]]
        if isinstance(self.source, Shorten):
            deleted = workspace.result(self.source).deleted
            chains = [chain.without(gone) for chain, gone in zip(chains, deleted, strict=True)]
        elif self.source == "none":
            chains = [chain.without(range(len(chain.reasoning))) for chain in chains]
        return _learn(self, self.shape, chains, self.teacher.largest, self.seed, workspace)[1]

    def rehearse(self, device: torch.device) -> tuple[Taught, float]:
        return self.teacher.changed(shape=self.shape).rehearse(device)


def _spaced(words: list[str]) -> list[str]:
    return [word if word in ",.:?" else f" {word}" for word in words]


def _sums(largest: int) -> Sums:
    """On a clock, since a tiny model can add plain numbers without any chain."""
    return Sums(terms=4, largest=largest, clock=True)


@cache
def _vocabulary(largest: int) -> dict[str, int]:
    many = _sums(largest).draw(1000, False, np.random.default_rng(0))
    words = {word for problem in many for word in problem.question + problem.reasoning}
    words |= set(map(str, range(1, largest + 1)))
    return {word: number for number, word in enumerate(sorted(words), start=_END + 1)}


def _chain(problem: Problem, largest: int) -> Chain:
    number = _vocabulary(largest).__getitem__
    question, reasoning = (tuple(map(number, w)) for w in (problem.question, problem.reasoning))
    return Chain((_START, *question), reasoning, (_ANSWER, number(problem.answer)))


def _build(shape: SmallModel, largest: int, seed: int) -> Any:
    return shape.build(len(_vocabulary(largest)) + _END + 1, _CONTEXT, seed)


def _learn(
    trial: Trial,
    shape: SmallModel,
    chains: list[Chain],
    largest: int,
    seed: int,
    workspace: Workspace,
) -> tuple[Any, Taught]:
    """The model, and its scores on unseen sets of numbers."""
    model = _build(shape, largest, seed).to(workspace.device)
    examples = [(chain.question, (*chain.reasoning, *chain.answer, _END)) for chain in chains]
    with workspace.checkpoint(trial) as checkpoint:
        shape.fit(model, examples, seed, checkpoint, trial.label)
    unseen = _sums(largest).draw(_TESTED, True, np.random.default_rng(2))
    tested = [_chain(problem, largest) for problem in unseen]
    written = continued(model, [chain.question for chain in tested], _END, _CONTEXT)
    right = [own[-2:] == chain.answer for own, chain in zip(written, tested, strict=True)]
    return model, Taught(accuracy=fmean(right), tokens=fmean(map(len, written)))
