"""How much of a task's margin goes with each unit, and the ranking that follows from that."""

from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from safetensors.numpy import load_file, save

from lesion.atomic import write_atomically
from lesion.patching.patcher import Patcher
from lesion.patching.slots import Slots
from lesion.units.sites import Layout

# A batch has one point of the path, and batches are the sample from which noise is judged.
_ITEMS_PER_POINT = 8
# An effect of this many standard errors ranks at half its size.
_DOUBT = 2
# Of the squared length of a task's effects, the part that its folds must have in common. At this
# much, a likeness is four times the plain cosine, and so is its error.
_LEAST_AGREEMENT = 0.25


@dataclass(frozen=True)
class Effects:
    """By wording and fold: each unit's effects in `sums` and `squares` over so many `batches`."""

    sums: np.ndarray
    squares: np.ndarray
    batches: np.ndarray

    @classmethod
    def integrated(
        cls,
        patcher: Patcher,
        rows: np.ndarray,
        blocks: np.ndarray,
        shape: tuple[int, int],
        weight: np.ndarray,
        limit: float,
        slots: Slots | None = None,
    ) -> Self:
        """Integrated gradients over all gates at once. `blocks` has the wording and the fold of
        each of the `rows`. A model without any unit says little of the intact one, unless it is a
        twin's, so from other stand-ins only the second half of the path is taken."""
        sums, squares = np.zeros((2, *shape, patcher.layout.size), dtype=np.float32)
        batches, start = np.zeros(shape, dtype=np.float32), 0 if patcher.twinned else 0.5
        lanes, levels, owners = np.zeros(len(weight), dtype=int), list[float](), []
        for block in np.ndindex(shape):
            own = rows[(blocks == block).all(axis=1)]
            batches[block] = count = -(-len(own) // _ITEMS_PER_POINT)
            for point, some in enumerate(np.array_split(own, count) if count else ()):
                lanes[some] = len(levels)
                levels.append(start + (1 - start) * (point + 0.5) / count)
                owners.append(block)
        gradients = patcher.gradients(rows, lanes, levels, weight, limit, slots)
        for block, found in zip(owners, gradients, strict=True):
            sums[block] += found.numpy()
            squares[block] += found.numpy() ** 2
        return cls(sums, squares, batches)

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(**load_file(path))

    def save(self, path: Path) -> None:
        write_atomically(path, save({f.name: getattr(self, f.name) for f in fields(self)}))

    def steady(self, fold: int, wording: int | None = None) -> np.ndarray:
        """The effects outside `fold` and `wording`, each shrunk by its noise.

        A unit that serves one word has a large effect in one batch, and none on unseen words.
        """
        seen = self.batches > 0
        seen[:, fold] = seen[[] if wording is None else wording] = False
        total, count = self.sums[seen].sum(axis=0), self.batches[seen].sum()
        spread = self.squares[seen].sum(axis=0) - total**2 / max(count, 1)
        variance = spread.clip(min=0) * count / max(count - 1, 1)
        trust = total**2 / np.maximum(total**2 + _DOUBT**2 * variance, np.finfo(np.float32).tiny)
        return total * trust * self.batches.sum() / max(count, 1)

    @cached_property
    def total(self) -> np.ndarray:
        return self.sums.sum(axis=(0, 1))

    @cached_property
    def by_fold(self) -> np.ndarray:
        return self.sums[0] if len(self.sums) == 1 else self.sums.sum(axis=0)


def prices(layout: Layout) -> np.ndarray:
    """A unit with n unrelated features has the effect of √n neurons by chance alone."""
    each = [np.sqrt(site.features / site.size) for site in layout.sites]
    return np.repeat(each, [site.size for site in layout.sites]).astype(np.float32)


def likeness(layout: Layout, by_fold: list[np.ndarray]) -> np.ndarray:
    """The cosine between each two tasks' effects, from products of different folds only.

    Folds share no group, so neither noise nor the units of single words add to it. It is NaN for a
    task whose effects are mostly those, since it would then divide one chance figure by another.
    """
    is_head = [layout.unit_of(site) == "head" for site in layout.sites]
    counted = ~np.repeat(is_head, [site.size for site in layout.sites]) | all(is_head)
    effects = np.stack([own[:, counted] for own in by_fold], axis=1)
    total, folds = effects.sum(axis=0), len(effects)
    whole = (total @ total.T).astype(float)
    products = whole - sum(fold @ fold.T for fold in effects)
    agreed, if_all_agreed = products.diagonal(), whole.diagonal() * (folds - 1) / folds
    lengths = np.sqrt(np.where(agreed > _LEAST_AGREEMENT * if_all_agreed, agreed, np.nan))
    return (products / np.outer(lengths, lengths)).clip(-1, 1)
