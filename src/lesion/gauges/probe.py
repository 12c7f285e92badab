"""Can a variable be read linearly from a layer, and does the model use what is read there?"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from lesion.draws import draws
from lesion.errors import LesionError
from lesion.gauges.activations import (
    Pick,
    all_vectors_at,
    group_numbers,
    layer_named,
    passes,
    picked,
    vectors_at,
)
from lesion.scoring.inputs import Inputs, call, count_rows
from lesion.stats.intervals import Interval, around, clipped, reach, share
from lesion.units.sites import unwrap
from lesion.units.state import frozen

MAX_NUMBERS = 2**28

_MIN_GROUPS = 20
_FOLDS = 5
# The folds' probes are fitted on the same items, so they err together. Nadeau and Bengio (2003).
_WIDER_FOR_FOLDS = (1 + _FOLDS / (_FOLDS - 1)) ** 0.5
_PENALTIES = (1e-3, 1.0, 10.0, 1e2, 1e3, 1e4, 1e5)


@dataclass(frozen=True)
class Ridge:
    weights: Tensor
    offset: Tensor

    @classmethod
    def fit(cls, features: Tensor, targets: Tensor, penalty: float | None = None) -> "Ridge":
        """On standardised features. Without a `penalty`, leave-one-out error chooses it."""
        features, targets = features.double(), targets.double()
        centre, spread = features.mean(dim=0), features.std(dim=0)
        spread = torch.where(spread > 1e-6 * spread.max(), spread, torch.inf)
        left, values, right = torch.linalg.svd((features - centre) / spread, full_matrices=False)
        centred = targets - targets.mean(dim=0)
        projected = left.T @ centred

        def left_out_error(penalty: float) -> float:
            shrunk = left * (values.square() / (values.square() + penalty))
            leverage = (shrunk * left).sum(dim=1, keepdim=True) + 1 / len(left)
            return float(((centred - shrunk @ projected) / (1 - leverage)).square().sum())

        penalty = penalty or min(_PENALTIES, key=left_out_error)
        weights = (right.T * (values / (values.square() + penalty))) @ projected / spread[:, None]
        return cls(weights, targets.mean(dim=0) - centre @ weights)

    def __call__(self, features: Tensor) -> Tensor:
        return features.double() @ self.weights + self.offset

    def r_squared(self, features: Tensor, targets: Tensor) -> float:
        """The mean over the targets that vary; NaN if none does."""
        errors = (self(features) - targets).square().mean(0)
        variances = targets.var(0, correction=0)
        return float((1 - errors / variances)[variances > 0].mean())


@dataclass(frozen=True)
class LinearProbe:
    """Cross-validated scores, for the real targets and for shuffled ones."""

    metric: Literal["r_squared", "accuracy"]
    score: Interval
    shuffled: Interval


def linear_probe(
    model: nn.Module,
    inputs: Inputs,
    targets: Any,
    layer: str,
    *,
    pick: Pick | None = None,
    groups: Sequence[str | int] | None = None,
    seed: int = 0,
) -> LinearProbe:
    """How well a variable can be read from a layer: a ridge regression, in five folds.

    - `inputs`: a row for each item, as `Classify` takes them.
    - `targets`: whole numbers or bools, which are classes; or floats, one or more an item.
    - `layer`: the name of the module whose output is read.
    - `pick`: takes one vector an item from that output, which is else flattened.
    - `groups`: items of one group stay in one fold. By default, equal inputs do.
    - `seed`: decides the folds and the shuffle.

    The result has the `metric` (accuracy for classes, else the mean R²), its `score`, and the score
    for `shuffled` targets. Each score has a `mean`, and a 95% interval from `low` to `high`.

    >>> model, inputs = nn.Sequential(nn.Linear(2, 8)), torch.randn(100, 2)
    >>> round(float(linear_probe(model, inputs, inputs[:, 0], layer="0").score["mean"]), 2)
    1.0
    """
    model, given = unwrap(model), torch.as_tensor(targets)
    classes = not given.is_floating_point()
    if classes and given.ndim != 1:
        raise LesionError("give one class for each item, or floats")
    coded = nn.functional.one_hot(given.unique(return_inverse=True)[1]) if classes else given
    columns, rng = _columns(coded, count_rows(inputs)), draws("folds", seed)
    group = group_numbers(inputs, groups, _MIN_GROUPS)
    features = _features(model, inputs, layer, pick)
    fold = rng.permutation(group.max() + 1) % _FOLDS

    def cross_validated(wanted: Tensor) -> Interval:
        read = torch.empty_like(wanted)
        for held_out in (fold[group] == number for number in range(_FOLDS)):
            read[held_out] = Ridge.fit(features[~held_out], wanted[~held_out])(features[held_out])
        if classes:
            lost, most = read.argmax(dim=1) != wanted.argmax(dim=1), torch.ones(len(read))
        else:
            lost, most = (
                ((wanted - guess) / wanted.std(dim=0)).square().sum(dim=1)
                for guess in (read, wanted.mean(dim=0))
            )
        return _one_minus_ratio(lost, most, group, 0 if classes else -np.inf, _WIDER_FOR_FOLDS)

    shuffled = columns[rng.permutation(len(columns))]
    metric: Any = "accuracy" if classes else "r_squared"
    return LinearProbe(metric, cross_validated(columns), cross_validated(shuffled))


@torch.no_grad()
def probe_use(
    model: nn.Module,
    original: tuple[Inputs, Any],
    changed: tuple[Inputs, Any],
    layer: str,
    *,
    pick: Pick | None = None,
    output: Callable[[Any], Tensor] | None = None,
) -> Interval:
    """1 if the model acts on what a probe reads at a layer, and 0 if it ignores that.

    - `original`, `changed`: each is (inputs, the variable's values). Only the variable differs.
    - `layer`, `pick`: as in `linear_probe`. `pick` must return a view, as slices do.
    - `output`: takes a tensor from the model's output. By default the output, or its logits.

    A probe is fitted on half of the items. On the rest, the layer gets the least change under which
    the probe reads the changed value. The result is the share of the squared distance to the
    model's output for the changed input that this closes: its `mean`, `low` and `high`.

    >>> model = nn.Sequential(nn.Identity(), nn.Linear(1, 2))
    >>> one, other = torch.randn(2, 100, 1)
    >>> round(probe_use(model, (one, one), (other, other), layer="0")["mean"], 2)
    1.0
    """
    model, count = unwrap(model), count_rows(original[0])
    before, after = (_columns(torch.as_tensor(values), count) for _, values in (original, changed))
    if count_rows(changed[0]) != count:
        raise LesionError(f"{count} original inputs need {count} changed ones")
    group = group_numbers(original[0], None, _MIN_GROUPS)
    fitted, features = group % 2 == 0, _features(model, original[0], layer, pick)
    probe = Ridge.fit(features[fitted], before[fitted])
    moves = (after - probe(features)) @ torch.linalg.pinv(probe.weights)

    def outputs(inputs: Inputs, rows: list[int]) -> Tensor:
        found = call(model, inputs, rows)
        found = output(found) if output else getattr(found, "logits", found)
        if not isinstance(found, Tensor):
            raise LesionError("pass `output=` to take a tensor from the model's output")
        return found.cpu().double().reshape(len(rows), -1)

    def move(rows: list[int], _: nn.Module, __: Any, given: Any) -> Any:
        given = given.clone() if isinstance(given, Tensor) else given
        view, again = (picked(given, pick, len(rows), layer) for _ in range(2))
        if view.data_ptr() != again.data_ptr():
            raise LesionError("`pick` must return a view of the layer's output, such as a slice")
        view += moves[rows].to(view).view(view.shape)
        return given

    distances = []
    with frozen(model):
        for rows in passes(original[0]):
            start, goal = outputs(original[0], rows), outputs(changed[0], rows)
            with layer_named(model, layer).register_forward_hook(partial(move, rows)):
                moved = outputs(original[0], rows)
            distances.append(torch.stack([moved - goal, start - goal]).square().sum(dim=2))
    left, whole = torch.cat(distances, dim=1)[:, ~fitted]
    if not whole.any():
        raise LesionError("the model's output is the same for the changed inputs: nothing to use")
    return _one_minus_ratio(left, whole, group[~fitted], -np.inf)


def _features(model: nn.Module, inputs: Inputs, layer: str, pick: Pick | None) -> Tensor:
    with frozen(model), torch.no_grad():
        width = vectors_at(model, inputs, [0], layer, pick).shape[1]
    if width * count_rows(inputs) > MAX_NUMBERS:
        raise LesionError(
            f"{count_rows(inputs):,} items of {width:,} numbers are over the limit of "
            f"{MAX_NUMBERS:,}; pool the layer's output with `pick=`"
        )
    if not (features := all_vectors_at(model, inputs, layer, pick)).isfinite().all():
        raise LesionError(f"layer {layer!r} gives numbers that are not finite")
    return features


def _columns(targets: Tensor, count: int) -> Tensor:
    if targets.shape[:1] != (count,):
        raise LesionError(f"{count} inputs need {count} targets, not {tuple(targets.shape)}")
    columns = targets.detach().cpu().double().reshape(count, -1)
    if not (columns.std(dim=0) > 0).all():
        raise LesionError("each target must be finite, and vary between the items")
    return columns


def _one_minus_ratio(
    above: Tensor, below: Tensor, group: np.ndarray, least: float, wider: float = 1
) -> Interval:
    lost = share(above.double().numpy(), below.double().numpy(), group)
    return clipped(around(1 - lost["mean"], wider * reach(lost)), least, 1)
