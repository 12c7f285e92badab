"""Tell the loss of a skill from a mere shift of preference between its answers.

Push a model towards plural verbs and it fails the singular items and spares the plural ones, though
it tells the two apart as well as ever.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from lesion.dissociation.damage import damage
from lesion.tasks.pool import Pool

# Below these counts an answer doesn't recur enough to say anything about it.
_MIN_RECURRENCES = 5
_MIN_SHARE_OF_ITEMS = 0.2
_LOPSIDED = 0.9


def answers_lie_one_way(pool: Pool, task: int) -> bool:
    """Whether preferring certain answers, whatever the input, would do the task."""
    answers = [pool.answers[item] for item in np.flatnonzero(pool.task == task)]
    if None in answers:
        return False
    wins = Counter(right for right, _ in answers)
    if any(wrong is None for _, wrong in answers):
        return max(wins.values()) >= _LOPSIDED * len(answers) or _has_own_classes(pool, task, wins)

    losses = Counter(wrong for _, wrong in answers)
    agreement = []
    for right, wrong in answers:
        # How the other items use this one's answers: the same way round, or the opposite.
        same, opposite = wins[right] + losses[wrong] - 2, losses[right] + wins[wrong]
        if same + opposite >= 2 * _MIN_RECURRENCES:
            agreement.append(same / (same + opposite))
    lopsided_agreement = _LOPSIDED**2 + (1 - _LOPSIDED) ** 2
    enough = len(agreement) >= _MIN_SHARE_OF_ITEMS * len(answers)
    return enough and float(np.mean(agreement)) >= lopsided_agreement


def _has_own_classes(pool: Pool, task: int, wins: Counter[str]) -> bool:
    """Whether another task, with as many classes, never has most of this one's as its answer."""
    for other, other_task in enumerate(pool.tasks):
        answers = [pool.answers[item] for item in np.flatnonzero(pool.task == other)]
        if other == task or None in answers or other_task.chance != pool.tasks[task].chance:
            continue
        theirs = {right for right, _ in answers}
        if sum(wins[right] for right in theirs) <= (1 - _LOPSIDED) * wins.total():
            return True
    return False


@dataclass(frozen=True)
class Shift:
    """On the `share` of items whose answers recur: the damage, and what is left once any common
    shift between the answers is undone."""

    share: float
    damage: float
    lasting: float

    @property
    def explained(self) -> float:
        """The damage to the whole task that the shift accounts for."""
        return self.share * max(0.0, self.damage - self.lasting)


def shift(pool: Pool, items: np.ndarray, intact: np.ndarray, ablated: np.ndarray) -> Shift | None:
    """None where too few answers recur to tell."""
    by_answer: dict[tuple[int, str, str | None], list[int]] = defaultdict(list)
    for item in items:
        if pool.answers[item] is not None:
            right, wrong = pool.answers[item]
            by_answer[int(pool.task[item]), right, wrong].append(item)
    recurring = {key: rows for key, rows in by_answer.items() if len(rows) >= _MIN_RECURRENCES}
    classes = [rows for (_, _, wrong), rows in recurring.items() if wrong is None]
    contrasts = [
        (rows, recurring[task, wrong, right])
        for (task, right, wrong), rows in recurring.items()
        if wrong is not None and right < wrong and (task, wrong, right) in recurring
    ]
    covered = [item for rows in classes or [a + b for a, b in contrasts] for item in rows]
    if len(covered) < _MIN_SHARE_OF_ITEMS * len(items):
        return None

    def on(rows: list[int], before: np.ndarray, after: np.ndarray) -> float:
        return damage(before[rows], after[rows], pool.chance[rows])

    if classes:  # A margin doesn't say which class gained, so ask whether the typical class falls.
        lasting = float(np.median([on(rows, intact, ablated) for rows in classes]))
    else:
        lasting = on(covered, _centred(intact, contrasts), _centred(ablated, contrasts))
    return Shift(len(covered) / len(items), on(covered, intact, ablated), lasting)


def _centred(margins: np.ndarray, contrasts: list[tuple[list[int], list[int]]]) -> np.ndarray:
    """Move the threshold of each contrast to halfway between its two directions."""
    centred = margins.copy()
    for one_way, other_way in contrasts:
        bias = (margins[one_way].mean() - margins[other_way].mean()) / 2
        centred[one_way] -= bias
        centred[other_way] += bias
    # A constant output must come out as a tie, not as rounding error.
    return np.where(np.abs(centred) <= 1e-6 * np.abs(margins), 0, centred)
