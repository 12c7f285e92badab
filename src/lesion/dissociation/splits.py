"""Train, validation and test splits that keep each group whole, across all tasks."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from lesion.errors import LesionError
from lesion.runs.folder import digest
from lesion.tasks.pool import Pool

TRAIN, VALIDATION, TEST = range(3)
SPLIT_NAMES = ("train", "validation", "test")
MIN_GROUPS = 25

# Groups are dealt in this order, again and again: 40% train, 20% validation and 40% test.
_DEAL = (TEST, TRAIN, VALIDATION, TEST, TRAIN)


@dataclass(frozen=True)
class Splits:
    """For each item of a pool: the task that it counts towards, its group and its split."""

    task: np.ndarray
    group: np.ndarray
    split: np.ndarray

    @property
    def tasks(self) -> range:
        return range(self.task.max() + 1)

    def items(self, split: int, task: int | None = None) -> np.ndarray:
        return np.flatnonzero((self.split == split) & (task is None or self.task == task))

    def count_groups(self, split: int, task: int) -> int:
        return len(np.unique(self.group[self.items(split, task)]))

    def dealt_at_random(self, seed: int) -> "Splits":
        """The same splits, with the items of each shared out at random among the tasks."""
        rng, task = np.random.default_rng(seed), self.task.copy()
        for items in map(self.items, (TRAIN, VALIDATION, TEST)):
            task[items] = rng.permutation(task[items])
        return replace(self, task=task)


def split_by_group(pool: Pool, seed: int) -> Splits:
    """The split of a group depends on the seed and the groups' names, not on the order of rows."""
    tasks_of: dict[str, set[int]] = defaultdict(set)
    for group, task in zip(pool.groups, pool.task.tolist(), strict=True):
        tasks_of[group].add(task)
    for task, name in enumerate(pool.names):
        if (groups := sum(task in tasks for tasks in tasks_of.values())) < MIN_GROUPS:
            raise LesionError(
                f"task {name!r} has too few items for an interval: {len(pool.tasks[task])} items "
                f"in {groups} independent groups, and at least {MIN_GROUPS} groups are needed "
                "(items that share a group, a prompt or an input count as one). Aim for 200 or more"
            )

    # Groups that the same tasks share lie side by side, so each task gets its share of each split.
    order = sorted(tasks_of, key=lambda group: (sorted(tasks_of[group]), digest([seed, group])))
    position = {group: index for index, group in enumerate(order)}
    group_numbers = np.array([position[group] for group in pool.groups])
    return Splits(pool.task, group_numbers, np.take(_DEAL, group_numbers % len(_DEAL)))
