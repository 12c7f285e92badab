"""The one measurement: some units, taken out or put back, scored on some of one skill's items."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from pydantic import Field

from lesion.experiment.measures import Margins
from lesion.experiment.skill import Skill
from lesion.experiment.survey import Survey
from lesion.results.cells import Action
from lesion.results.settings import StandIn
from lesion.runs.trials import Trial, Workspace
from lesion.scoring.first_choice import with_first_choices
from lesion.scoring.margins import margins_of
from lesion.units.sites import Layout
from lesion.value import Value


class Units(Value):
    """The units that each item is tested with. `means` are a saved mask's own.

    There is a set for each fold, or the same number of sets for each. A fold's items then take
    turns at its sets, so that one pass covers many sizes or many random draws; or they take the
    set of their class of wording, if the sets go `by_wording`.
    """

    checksum: str
    by_wording: bool = False
    sets: Any = Field(exclude=True)
    means: Any = Field(exclude=True)

    @classmethod
    def of(cls, sets: Sequence[Any], means: Any = None) -> Self:
        arrays = [np.asarray(units, dtype=np.int64) for units in sets]
        held = [mean.numpy() for mean in (means or {}).values()]
        content = b"/".join(array.tobytes() for array in (*map(np.sort, arrays), *held))
        return cls(checksum=hashlib.sha256(content).hexdigest()[:16], sets=arrays, means=means)

    @property
    def sizes(self) -> list[int]:
        return list(map(len, self.sets))

    @property
    def every(self) -> np.ndarray:
        """The units that are in any set."""
        return np.unique(np.concatenate(self.sets))

    def at_random(self, layout: Layout, draws: int, seed: int) -> "Units":
        """In place of each set, so many `draws` of as many units from each of its sites."""
        rng, starts = np.random.default_rng(seed), layout.starts

        def drawn(units: np.ndarray) -> np.ndarray:
            sites, counts = np.unique(layout.site_numbers(units), return_counts=True)
            chosen = (
                starts[site] + rng.choice(layout.sites[site].size, count, replace=False)
                for site, count in zip(sites, counts, strict=True)
            )
            return np.concatenate([units[:0], *chosen])

        return Units.of([drawn(units) for units in self.sets for _ in range(draws)])

    def lanes(self, skill: Skill, rows: Sequence[int]) -> np.ndarray:
        """For each item, the number of its set. Those in `rows` take turns in that order."""
        each = len(self.sets) // skill.dealing.folds
        lanes, order = skill.fold * each, np.array(rows)
        if self.by_wording:
            return lanes + skill.wording_class
        for fold in range(skill.dealing.folds):
            own = order[skill.fold[order] == fold]
            lanes[own] += np.arange(len(own)) % each
        return lanes


class Score(Trial[Margins]):
    """One `stretch` of a cell's items.

    Without a `stand_in`, removed units take the one that the survey chose. The units `to_come` in
    other cells are recorded along with its own. That changes no result, and spares those a pass.
    """

    survey: Survey
    units: Units
    action: Action = "out"
    stretch: int = 0
    stand_in: StandIn | None = None
    first_choices: bool = False
    to_come: Any = Field(default=(), exclude=True)

    def run(self, workspace: Workspace) -> Margins:
        skill, surveyed = self.survey.skill.load(workspace.device), workspace.result(self.survey)
        patcher = self.survey.patcher(workspace, self.stand_in, self.units.means)
        in_play = np.union1d(self.units.every, self.to_come).astype(int)
        patcher = replace(patcher, in_play=in_play, items_per_batch=surveyed.items_per_cell_batch)
        rows, sets = surveyed.stretches[self.stretch], self.units.sets
        put_back = self.action == "back"
        if put_back and not patcher.twinned:  # What is never taken out is always put back.
            sets = [np.append(own, self.survey.start_units(workspace)) for own in sets]
        read = with_first_choices if self.first_choices else margins_of
        lanes = self.units.lanes(skill, surveyed.rows)
        lower = 0 if patcher.twinned else surveyed.held_floor
        with patcher.running():
            pieces = patcher.scored(rows, lanes, sets, put_back, read)
            found = Margins.joined(Margins.of(p.rows, p.read, p.floor + lower) for p in pieces)
        skill.require_finite(found.spread(len(skill)), rows)
        return found
