"""The first trial of a skill: what the intact model does, and what can stand in for a unit."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from safetensors.torch import load_file, save
from torch import Tensor

from lesion.atomic import write_atomically
from lesion.experiment.alignment import (
    ITEMS_TO_TRY,
    can_share_passes,
    can_skip_openings,
    require_aligned,
)
from lesion.experiment.measures import Intact, Margins
from lesion.experiment.procedure import PROCEDURE
from lesion.experiment.skill import Skill, SkillKey
from lesion.patching.patcher import Patcher
from lesion.patching.reference import Reference
from lesion.patching.taps import Misaligned
from lesion.results.settings import StandIn
from lesion.runs.trials import Trial, Workspace
from lesion.scoring.balance import answers_lie_one_way, margin_limit
from lesion.scoring.first_choice import with_first_choices
from lesion.scoring.margins import Read, margins_of
from lesion.scoring.pool import credit, items_per_pass
from lesion.stats.intervals import Interval, share
from lesion.units.state import room_for
from lesion.value import Value

_FILE, _START_UNITS = "means.safetensors", "@start"
# A backward pass holds about three times what is recorded of all units, and a cell a small part.
_RECORDINGS_IN_ROOM, _CELL_BATCHES = 4, 8
_TOO_LOW = (
    "with its answers weighted equally, the accuracy is {mean:.2f} (95% interval {low:.2f} to "
    "{high:.2f}), and must be surely over {needed:.2f}"
)


class Surveyed(Value):
    """What a survey found.

    Attributes
    ----------
    rows
        The items that cells are measured on, in order. With twins, `without_twin` are left out.
    intact, twins
        The margins of the first look, or of all items where that left the skill in doubt; and
        those of the first look on its twins.
    limit, held_floor
        Margins count up to the first, and the second is their floor under means or zeros.
    items_per_batch, items_per_cell_batch
        So many go together where all units are recorded, and where only those of cells are.
    no_skill, no_twins
        Why there is nothing to remove, and why twins can't stand in.
    one_way
        Whether a mere preference for some answers would do the task.
    """

    rows: list[int]
    without_twin: int = 0
    intact: Margins
    twins: Margins | None = None
    stand_in: StandIn
    limit: float
    held_floor: float = 0
    items_per_batch: int
    items_per_cell_batch: int
    shares_passes: bool = False
    skips_openings: bool = False
    no_skill: str | None = None
    no_twins: str | None = None
    one_way: bool = False

    @property
    def stretches(self) -> list[np.ndarray]:
        return stretches_of(np.array(self.rows))

    def against(self, skill: Skill) -> Intact:
        return Intact(skill, self.intact.spread(len(skill)), self.limit, self.stand_in == "twin")


def stretches_of(rows: np.ndarray) -> list[np.ndarray]:
    """The items of a curve, those that complete a first look, and those of a second look."""
    step = PROCEDURE.curve_items
    return np.split(rows, [step, 2 * step if len(rows) >= 3 * step else len(rows)])


class Survey(Trial[Surveyed]):
    skill: SkillKey
    ablation: StandIn

    def run(self, workspace: Workspace) -> Surveyed:
        skill = self.skill.load(workspace.device)
        step = items_per_pass(skill.tasks[0], workspace.device)
        patcher = Patcher(skill.model, self.skill.layout, skill, skill.twins, step)
        with patcher.running():
            found = self._intact(skill, patcher)
            if not found.no_skill and self.ablation == "twin":
                found = _with_twins(found, skill, replace(patcher, twinned=True))
            if not found.no_skill and found.stand_in != "twin":
                found = _without_twins(found, skill, patcher)
            if found.no_skill:
                return found
            patcher = replace(patcher, twinned=found.stand_in == "twin")
            tried = np.array(found.rows[:ITEMS_TO_TRY])
            return found.changed(
                shares_passes=can_share_passes(patcher, tried),
                skips_openings=can_skip_openings(patcher, tried),
            )

    def _intact(self, skill: Skill, patcher: Patcher) -> Surveyed:
        rows = skill.rows[: PROCEDURE.most_items]
        intact = _scored(patcher, _first_look(rows), with_first_choices)
        limit, (accuracy, needed) = margin_limit(np.array(intact.margins)), _accuracy(skill, intact)
        if accuracy["low"] <= needed <= accuracy["high"]:
            intact = _covering(skill.rows, intact, patcher)
            accuracy, needed = _accuracy(skill, intact)
        too_low = accuracy["low"] <= needed
        return Surveyed(
            rows=rows.tolist(),
            intact=intact,
            stand_in="zero" if self.ablation == "zero" else "mean",
            limit=limit,
            items_per_batch=patcher.items_per_batch,
            items_per_cell_batch=patcher.items_per_batch,
            no_skill=_TOO_LOW.format(**accuracy, needed=needed) if too_low else None,
        )

    def patcher(
        self,
        workspace: Workspace,
        stand_in: StandIn | None = None,
        means: Mapping[str, Tensor] | None = None,
    ) -> Patcher:
        """By default with the stand-in that the survey chose, and the skill's own means."""
        skill, found = self.skill.load(workspace.device), workspace.result(self)
        stand_in = stand_in or found.stand_in
        return Patcher(
            skill.model,
            self.skill.layout,
            skill,
            skill.twins,
            found.items_per_batch,
            twinned=stand_in == "twin",
            means=(means or self.means(workspace)) if stand_in == "mean" else None,
            shares_passes=found.shares_passes,
            skips_openings=found.skips_openings,
            floors=found.twins.spread(len(skill)) if found.twins else None,
        )

    def means(self, workspace: Workspace) -> Mapping[str, Tensor] | None:
        stored = TakeMeans(survey=self).stored(workspace)
        return {site: mean for site, mean in stored.items() if site != _START_UNITS} or None

    def start_units(self, workspace: Workspace) -> np.ndarray:
        """The units that serve a start token. A twin starts alike, but a mean would change it."""
        flags = TakeMeans(survey=self).stored(workspace).get(_START_UNITS, torch.zeros(0))
        return flags.nonzero()[:, 0].numpy()


class TakeMeans(Trial[bool]):
    """Whether it stored any. It takes a backward pass, so it is asked for only where needed."""

    survey: Survey

    def run(self, workspace: Workspace) -> bool:
        key, found = self.survey.skill, workspace.result(self.survey)
        if found.stand_in == "zero" or found.no_skill:
            return False
        skill = key.load(workspace.device)
        reference = Reference(skill.model, key.layout, skill, found.stretches[0])
        tensors = {**(reference.weighted_means() or {}), _START_UNITS: reference.start_units()}
        write_atomically(workspace.folder(self) / _FILE, save(tensors))
        return True

    def stored(self, workspace: Workspace) -> dict[str, Tensor]:
        return load_file(workspace.folder(self) / _FILE) if workspace.result(self) else {}


class ScoreRest(Trial[Margins]):
    """The intact margins of a second look's items in one `fold`, which the survey didn't score."""

    survey: Survey
    fold: int

    def run(self, workspace: Workspace) -> Margins:
        skill, found = self.survey.skill.load(workspace.device), workspace.result(self.survey)
        rows = _unscored(np.array(found.rows), found.intact)
        patcher = self.survey.patcher(workspace, "zero")  # It needs no means.
        with patcher.running():
            return _scored(patcher, rows[skill.fold[rows] == self.fold])


def _first_look(rows: np.ndarray) -> np.ndarray:
    return np.concatenate(stretches_of(rows)[:2])


def _unscored(rows: np.ndarray, scored: Margins) -> np.ndarray:
    return rows[~np.isin(rows, scored.rows)]


def _scored(patcher: Patcher, rows: np.ndarray, read: Read = margins_of) -> Margins:
    found = Margins.joined(
        Margins.of(some, patcher.intact(some, read), torch.zeros(len(some)))
        for some in patcher.batches(rows)
    )
    patcher.pool.require_finite(found.spread(len(patcher.pool)), rows)
    return found


def _covering(rows: np.ndarray, scored: Margins, patcher: Patcher) -> Margins:
    """The `scored` margins, with those of `rows` that they lack."""
    return Margins.joined([scored, _scored(patcher, _unscored(rows, scored))])


def _accuracy(skill: Skill, intact: Margins) -> tuple[Interval, float]:
    """With the answers weighted equally; and what it must surely exceed."""
    rows = np.array(intact.rows)
    weight, chance = skill.balance.within(rows).weight[rows], skill.balance.chance[rows]
    right = weight * credit(np.array(intact.margins), chance)
    needed = chance.mean() + PROCEDURE.above_chance * (1 - chance.mean())
    return share(right, weight, skill.group[rows]), needed


def _without_twins(found: Surveyed, skill: Skill, patcher: Patcher) -> Surveyed:
    swing = found.against(skill).swing(found.intact)
    if swing["low"] <= 0 <= swing["high"]:
        found = found.changed(intact=_covering(skill.rows, found.intact, patcher))
        swing = found.against(skill).swing(found.intact)
    if swing["low"] <= 0:
        return found.changed(no_skill="its mean margin is not surely above zero")
    return found.changed(one_way=answers_lie_one_way(skill))


def _with_twins(found: Surveyed, skill: Skill, patcher: Patcher) -> Surveyed:
    """`found` with twins standing in, or else with the reason why they can't."""
    if skill.twins is None:
        return found.changed(no_twins="its kind of task can't be scored on another input")
    rows = np.array([row for row in found.rows if skill.twins.has_twin(skill.model, row)], int)
    if 2 * len(rows) < len(found.rows) or skill.count_groups(rows) < PROCEDURE.least_groups:
        return found.changed(no_twins="too few of its items have a like item with another answer")
    try:
        require_aligned(patcher, rows[:ITEMS_TO_TRY])
    except Misaligned as error:
        return found.changed(no_twins=str(error))
    twins, step, cell_step = _floors(patcher, rows)
    twinned = found.changed(
        rows=rows.tolist(),
        without_twin=len(found.rows) - len(rows),
        intact=_covering(_first_look(rows), found.intact, patcher),
        stand_in="twin",
        twins=twins,
        limit=max(found.limit, margin_limit(np.array(twins.floor))),
        items_per_batch=step,
        items_per_cell_batch=cell_step,
    )
    intact = twinned.against(skill)
    swing = intact.swing(twins)
    whole = intact.swing(twins.changed(floor=[0.0] * len(twins.rows)))["mean"]
    if swing["low"] <= 0 or swing["mean"] < PROCEDURE.twin_swing * whole:
        return found.changed(no_twins="its answers stay right on the other items' inputs")
    # Against any other token a margin may be near zero, or below it, in the intact model.
    weak = whole < PROCEDURE.twin_swing
    return twinned.changed(held_floor=float(np.mean(twins.floor)) if weak else 0)


def _floors(patcher: Patcher, rows: np.ndarray) -> tuple[Margins, int, int]:
    """The first look's margins on the twins; the items in a batch, and in one of a cell."""
    tried = patcher.recorded(rows[:ITEMS_TO_TRY], of_twins=True)
    room = room_for(patcher.model) / _RECORDINGS_IN_ROOM * tried.size / max(1, tried.bytes)

    def items_in(places: float, per_item: float) -> int:
        return int(np.clip(places / per_item, 1, patcher.items_per_batch))

    # A few items share less of their texts than many do, so these two are on the safe side.
    step, cell_step = (items_in(n * room, tried.size / ITEMS_TO_TRY) for n in (1, _CELL_BATCHES))
    # Where there is room, the ranking and the cells then find these twins recorded.
    in_play = None if step >= min(cell_step, PROCEDURE.curve_items) else rows[:0]
    cells, pieces, places = replace(patcher, items_per_batch=cell_step, in_play=in_play), [], 0
    for some in (some for stretch in stretches_of(rows)[:2] for some in cells.batches(stretch)):
        recording = cells.recorded(some, of_twins=True)
        pieces.append(Margins.of(some, recording.margins, recording.margins))
        places += recording.size
    twins = Margins.joined(pieces)
    return twins, items_in(room, places / len(twins.rows)), cell_step
