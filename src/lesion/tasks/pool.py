"""The items of several tasks under one numbering, and the one way to score them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lesion.errors import LesionError
from lesion.masks.state import frozen, sent
from lesion.progress import track
from lesion.tasks.pairs import Pairs, margins_together
from lesion.tasks.protocol import Task

DEFAULT_ITEMS_PER_PASS = 64


class Pool:
    """Arrays with one entry an item. `items` always means indices into them."""

    def __init__(self, model: nn.Module, tasks: Mapping[str, Task]) -> None:
        for name, task in tasks.items():
            if not isinstance(task, Task):
                raise LesionError(
                    f"task {name!r} needs `chance`, `__len__` and `margins(model, rows)`, "
                    f"which this {type(task).__name__} lacks"
                )
            if len(task) == 0:
                raise LesionError(f"task {name!r} has no items")
            # This fails early on a task that doesn't fit, and a classifier's chance level is
            # known only once its logits have been seen.
            with torch.no_grad():
                task.margins(model, [0])
            if not 0 < task.chance < 1:
                raise LesionError(f"task {name!r}: chance must lie in (0, 1), not {task.chance}")
        self.names = list(tasks)
        self.tasks = list(tasks.values())
        self._only_pairs = all(
            type(task) is Pairs and "margins" not in vars(task) for task in self.tasks
        )
        sizes = [len(task) for task in self.tasks]
        self.task = np.repeat(np.arange(len(sizes)), sizes)
        self.row = np.concatenate([np.arange(size) for size in sizes])
        self.chance = np.repeat([float(task.chance) for task in self.tasks], sizes)
        self.answers = self._column("answers")
        self.texts = [text or "" for text in self._column("texts")]
        self.groups = [
            f"row {row}" if group is None else str(group)
            for group, row in zip(self._column("groups"), self.row, strict=True)
        ]

    def __len__(self) -> int:
        return len(self.task)

    def margins(self, model: nn.Module, items: np.ndarray) -> Tensor:
        """Differentiable margins, in the order of `items`."""
        owners = self.task[items]
        if self._only_pairs:
            tasks: list[Any] = [self.tasks[owner] for owner in owners]
            return margins_together(model, list(zip(tasks, self.row[items].tolist(), strict=True)))
        pieces = []
        for owner in np.unique(owners):
            rows = self.row[items[owners == owner]].tolist()
            margins = self.tasks[owner].margins(model, rows)
            if not isinstance(margins, Tensor) or margins.shape != (len(rows),):
                found = tuple(margins.shape) if isinstance(margins, Tensor) else type(margins)
                raise LesionError(
                    f"task {self.names[owner]!r}: `margins` must return a tensor of shape "
                    f"({len(rows)},), not {found}"
                )
            pieces.append(margins.float())
        order = np.argsort(np.argsort(owners, kind="stable"))
        return torch.cat(pieces).index_select(0, sent(order, pieces[0].device))

    @torch.no_grad()
    def score(self, model: nn.Module, items: np.ndarray, label: str | None = None) -> np.ndarray:
        """Margins for every item of the pool: those of `items`, and NaN for the rest."""
        batches = []
        for owner, task in enumerate(self.tasks):
            own = items[self.task[items] == owner]
            step = getattr(task, "items_per_pass", DEFAULT_ITEMS_PER_PASS)
            batches += [own[start : start + step] for start in range(0, len(own), step)]
        margins = np.full(len(self), np.nan)
        for batch in track(batches, label):
            margins[batch] = self.margins(model, batch).cpu().numpy()
        for item in items[~np.isfinite(margins[items])]:
            raise LesionError(
                f"task {self.names[self.task[item]]!r}, item {self.row[item] + 1}: "
                f"the model gives a margin of {margins[item]}"
            )
        return margins

    def _column(self, attribute: str) -> list[Any]:
        column: list[Any] = []
        for name, task in zip(self.names, self.tasks, strict=True):
            values = getattr(task, attribute, None)
            values = [None] * len(task) if values is None else values
            if len(values) != len(task):
                raise LesionError(
                    f"task {name!r} has {len(task)} items but {len(values)} {attribute}"
                )
            column += values.tolist() if hasattr(values, "tolist") else values
        return column


def credit(margins: np.ndarray, chance: np.ndarray | float) -> np.ndarray:
    """1 for a right answer, 0 for a wrong one, and chance for a tie."""
    return np.where(margins == 0, chance, margins > 0)


def score(model: nn.Module, task: Task) -> dict[str, Any]:
    """The task's `accuracy` and `margins`, in evaluation mode."""
    with frozen(model):
        pool = Pool(model, {"items": task})
        margins = pool.score(model, np.arange(len(pool)), "scoring")
    return {"accuracy": float(credit(margins, task.chance).mean()), "margins": margins.tolist()}
