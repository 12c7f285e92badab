"""Subnetwork probing: is there a mask under which a layer sorts its inputs by a label?"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from lesion.draws import draws
from lesion.errors import LesionError
from lesion.gauges.activations import Pick, group_numbers, layer_named, passes, vectors_at
from lesion.models.copies import untrained_twin
from lesion.patching.gates import search
from lesion.patching.gradient import gate_gradient
from lesion.patching.memory import Loss
from lesion.patching.methods import GATES
from lesion.patching.objectives import Subnetwork
from lesion.patching.preflight import without
from lesion.results.settings import Search
from lesion.scoring.classify import Classify
from lesion.scoring.inputs import Inputs
from lesion.stats.intervals import Interval, clipped, share
from lesion.units.apply import masked
from lesion.units.locate import Patterns, locate
from lesion.units.mask import Mask
from lesion.units.sites import Layout, Unit, unwrap
from lesion.units.state import frozen

_SEARCH = Search(steps=200, batch_size=64, initial_score=0.3, learning_rate=0.05)
_TEMPERATURE = 0.1
_MIN_GROUPS = 30


@dataclass(frozen=True)
class Probe:
    """Held-out accuracies of the nearest class mean at the layer. `mask` keeps the subnetwork.

    `shuffled` and `untrained` are the same search on shuffled labels and on an untrained twin. The
    model holds the variable only as far as `exposed` lies above both.
    """

    mask: Mask
    exposed: Interval
    intact: Interval
    shuffled: Interval
    untrained: Interval


def probe_subnetwork(
    model: nn.Module,
    inputs: Inputs,
    labels: Tensor | Sequence[int],
    layer: str,
    *,
    pick: Pick | None = None,
    groups: Sequence[str | int] | None = None,
    unit: Unit = "weight",
    include: Patterns | None = None,
    search: Search = _SEARCH,
    seed: int = 0,
) -> Probe:
    """Search the units before a layer for a part under which its output clusters by a label.

    - `inputs`, `labels`: a row and a class for each item, as `Classify` takes them.
    - `layer`: the name of the module whose output is read. No readout is trained.
    - `pick`: takes one vector an item from that output, such as the last token's. By default the
      output is flattened.
    - `groups`: a third of the groups is held out. By default, equal inputs form one.
    - `unit`, `include`, `search`, `seed`: what is searched and how, as in `dissociate`.

    The result has the `mask` that keeps the part, and four held-out accuracies, each with a `mean`,
    `low` and `high`: with the part `exposed`, in the `intact` model, and after the same search on
    `shuffled` labels and in an `untrained` twin.

    >>> model, inputs = nn.Sequential(nn.Linear(1, 4, bias=False)), torch.randn(90, 1)
    >>> probe = probe_subnetwork(model, inputs, inputs[:, 0] > 0, "0", search=Search(steps=5))
    >>> probe.intact["mean"]
    1.0
    """
    model = unwrap(model)
    layer_named(model, layer)
    if search.method not in GATES:
        raise LesionError("probing needs a method that learns gates")
    items = Classify(inputs, labels, groups=groups)
    group = group_numbers(inputs, items.groups, _MIN_GROUPS)
    rng = draws("folds", seed)
    held_out = rng.permutation(group.max() + 1)[group] % 3 == 0
    prober = _Prober(
        inputs, layer, pick, group, np.flatnonzero(~held_out), np.flatnonzero(held_out)
    )

    with frozen(model), torch.enable_grad():
        layout = prober.upstream(model, locate(model, unit, include))
        run = partial(prober.expose, layout=layout, settings=search, seed=seed)
        mask, exposed = run(model, items.labels)
        return Probe(
            mask,
            exposed,
            intact=prober.accuracy(model, items.labels),
            shuffled=run(model, items.labels[rng.permutation(len(items))])[1],
            untrained=run(untrained_twin(model, seed), items.labels)[1],
        )


@dataclass(frozen=True)
class _Prober:
    inputs: Inputs
    layer: str
    pick: Pick | None
    group: np.ndarray
    train: np.ndarray
    test: np.ndarray

    def directions(self, model: nn.Module, rows: np.ndarray) -> Tensor:
        vectors = vectors_at(model, self.inputs, rows.tolist(), self.layer, self.pick)
        return nn.functional.normalize(vectors, dim=1)

    def upstream(self, model: nn.Module, layout: Layout) -> Layout:
        def term(model: nn.Module) -> Tensor:
            return self.directions(model, self.train[:16]).sum()

        gradients = layout.split(gate_gradient(model, layout, torch.ones(layout.size), [term]))
        layout = without(layout, [site for site, values in gradients.items() if not values.any()])
        if not layout.sites:
            raise LesionError(f"no {layout.unit} lies before {self.layer!r}")
        return layout

    def expose(
        self, model: nn.Module, labels: Tensor, layout: Layout, settings: Search, seed: int
    ) -> tuple[Mask, Interval]:
        def draw_loss(size: int, rng: np.random.Generator) -> Loss:
            rows = rng.choice(self.train, min(size, len(self.train)), replace=False)
            return lambda model: _neighbour_loss(self.directions(model, rows), labels[rows])

        found = search(
            model, layout, Subnetwork(draw_loss), settings, seed, f"probing {self.layer}"
        )
        mask = Mask(layout, found > 0)
        with masked(model, mask):
            return mask, self.accuracy(model, labels)

    @torch.no_grad()
    def accuracy(self, model: nn.Module, labels: Tensor) -> Interval:
        by_pass = (self.directions(model, np.array(rows)).cpu() for rows in passes(self.inputs))
        vectors = torch.cat(list(by_pass))
        classes = labels[self.train].unique()
        means = torch.stack(
            [vectors[self.train][labels[self.train] == c].mean(dim=0) for c in classes]
        )
        right = classes[torch.cdist(vectors[self.test], means).argmin(dim=1)] == labels[self.test]
        return clipped(share(right.double().numpy(), np.ones(len(right)), self.group[self.test]))


def _neighbour_loss(directions: Tensor, labels: Tensor) -> Tensor:
    """Minus the log probability that a softly chosen nearest neighbour has the same label."""
    own = torch.eye(len(labels), dtype=torch.bool, device=directions.device)
    nearness = (
        (directions @ directions.T / _TEMPERATURE).masked_fill(own, -torch.inf).softmax(dim=1)
    )
    same = (labels[:, None] == labels).to(directions.device)
    return -((nearness * same).sum(dim=1) + 1e-6).log().mean()
