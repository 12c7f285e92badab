"""Drop the poor settings of a grid after short searches, and spend the steps on the rest."""

from collections.abc import Callable, Sequence
from typing import Any

from lesion.runs.folder import Json
from lesion.runs.trials import Place
from lesion.studies.subroutines.masks import FindMask, tail_of
from lesion.studies.subroutines.stimuli import BLOCK

# How many times shorter than a full search those of each round are.
ROUNDS = (16, 4)
ONE_IN = 5

Merits = Callable[[list[FindMask]], Sequence[Any] | None]


class Heat(FindMask):
    """A short search, judged on a quarter of the validation set. Its mask is not kept."""

    def run(self, place: Place) -> Json:
        tail = tail_of(self.network, self.start, place)
        blocks = max(2, self.network.data.sizes[1] // (4 * BLOCK))
        return self._validate(tail, self._search(tail, place), blocks * BLOCK)


def finalists(grid: list[FindMask], merits: Merits) -> list[FindMask] | None:
    """The settings worth a full search; None as long as `merits` has none for some round."""
    for times in ROUNDS:
        found = merits([heat(trial, times) for trial in grid])
        if found is None:
            return None
        ranked = sorted(range(len(grid)), key=found.__getitem__, reverse=True)
        grid = [grid[index] for index in sorted(ranked[: -(-len(grid) // ONE_IN)])]
    return grid


def heat(trial: FindMask, times: int) -> Heat:
    """Fewer and larger steps, so that scores travel as far and the gates still harden.

    The first steps of a full search would say little: its gates are then all half open.
    """
    full = trial.search
    steps = -(-full.steps // times)
    changes = {
        "steps": steps,
        "learning_rate": full.learning_rate * full.steps / steps,
        "batch_size": -(-full.batch_size // 2),
    }
    return Heat(**{**dict(trial), "search": full.model_copy(update=changes)})
