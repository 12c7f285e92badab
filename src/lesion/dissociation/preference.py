"""Tell the loss of a skill from a mere shift of preference between its answers.

Push a model towards plural verbs and it fails the singular items and spares the plural ones, though
it tells the two apart as well as ever.
"""

from collections import Counter
from dataclasses import replace

import numpy as np

from lesion.discovery.balance import MIN_RECURRENCES, by_answer, unshifted
from lesion.dissociation.damage import Yardstick
from lesion.results.records import Shift
from lesion.tasks.pool import Pool

# Answers that recur in fewer items than this say nothing about the task.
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
        if same + opposite >= 2 * MIN_RECURRENCES:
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


def shift(yardstick: Yardstick, task: int, rows: np.ndarray) -> Shift | None:
    """From one row of margins for each mask. None where too few answers recur to tell."""
    intact, items, rows = yardstick.intact, yardstick.folds.items(task), np.atleast_2d(rows)
    tested = items[~np.isnan(rows[:, items]).all(axis=0)]

    def only(kept: list[int], margins: np.ndarray) -> np.ndarray:
        return np.where(np.isin(np.arange(len(intact)), kept), margins, np.nan)

    classes = [
        own
        for (_, wrong), own in by_answer(yardstick.pool, tested).items()
        if wrong is None and len(own) >= MIN_RECURRENCES
    ]
    # Each mask has a shift of its own.
    before, after = intact.copy(), np.empty_like(rows)
    for row, centred in zip(rows, after, strict=True):
        own = items[~np.isnan(row[items])]
        centred[:] = unshifted(yardstick.pool, row, own)
        known = ~np.isnan(centred)
        before[known] = unshifted(yardstick.pool, intact, own)[known]
    contrasted = np.flatnonzero(~np.isnan(after).all(axis=0)).tolist()
    covered = [item for own in classes for item in own] or contrasted
    if not covered or len(covered) < _MIN_SHARE_OF_ITEMS * len(tested):
        return None
    if classes:  # A margin doesn't say which class gained, so ask whether the typical class falls.
        lasting = float(np.median([yardstick.damages(only(own, rows))[task] for own in classes]))
    else:  # A faint leak of the signal is no surviving skill.
        lasting = replace(yardstick, intact=before).firm_damages(after)[task]
    return Shift(
        share=len(covered) / len(tested),
        damage=yardstick.damages(only(covered, rows))[task],
        lasting=lasting,
    )
