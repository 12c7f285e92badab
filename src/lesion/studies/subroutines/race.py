"""Find a setting of a grid whose subnetwork does its subroutine, without running them all."""

from collections.abc import Callable, Sequence

from lesion.runs.trials import Workspace
from lesion.studies.subroutines.masks import Alone, FindMask, MaskSearch, frozen_at
from lesion.studies.subroutines.stimuli import BLOCK

# No other setting can beat this validation accuracy by much.
ENOUGH = 0.98

# Each trial's validation accuracy on its subroutine, or None while some are missing.
Accuracies = Callable[[Sequence[MaskSearch[Alone]]], Sequence[float] | None]


class Heat(MaskSearch[Alone]):
    """A search on half batches, judged on a quarter of the validation set. Its mask is not kept."""

    def run(self, workspace: Workspace) -> Alone:
        frozen = frozen_at(self.network, self.start, workspace)
        limit = BLOCK * max(2, self.network.data.sizes[1] // (4 * BLOCK))
        return Alone(alone=self._alone(frozen, self._search(frozen, workspace), limit))


class _Waiting(Exception):
    pass


def race(grid: Sequence[FindMask], accuracies: Accuracies) -> FindMask | None:
    """The winning search, or None until `accuracies` has what it takes to tell."""

    def best(trials: Sequence[FindMask], times: int | None = None) -> tuple[FindMask, float]:
        found = accuracies([_heat(trial, times) for trial in trials] if times else trials)
        if found is None:
            raise _Waiting
        return max(zip(trials, found, strict=True), key=lambda pair: pair[1])

    # The last blocks come first: they are the cheapest, and so they win ties.
    grid = sorted(filter(_can_move, grid), key=_depth, reverse=True) or grid
    try:
        rate_and_score, _ = best([trial for trial in grid if trial.start == grid[0].start], 16)
        leader, _ = best([trial for trial in grid if trial.search == rate_and_score.search], 16)
        for trial in (_shortened(leader, 4, leader.search.batch_size), leader):
            if best([trial])[1] >= ENOUGH:
                return trial
        return best([leader, best(grid, 4)[0]])[0]
    except _Waiting:
        return None


def _can_move(trial: FindMask) -> bool:
    """Adam moves a score by about its rate in a step. If none reaches 0, all or nothing is kept."""
    return trial.search.steps * trial.search.learning_rate > abs(trial.search.initial_score)


def _depth(trial: FindMask) -> tuple[bool, int]:
    return trial.start < 0, trial.start


def _shortened(trial: FindMask, times: int, batch_size: int) -> FindMask:
    return trial.shortened(-(-trial.search.steps // times), batch_size)


def _heat(trial: FindMask, times: int) -> Heat:
    short = _shortened(trial, times, -(-trial.search.batch_size // 2))
    return Heat(**{name: getattr(short, name) for name in Heat.model_fields})
