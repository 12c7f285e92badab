"""The one engine: it surveys and ranks skills, and measures the cells that a question asks for."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from lesion.experiment.alignment import ROUNDING
from lesion.experiment.cell import Score, Units
from lesion.experiment.checks import AtChance, Checked
from lesion.experiment.lesions import Held, ScoreMasked
from lesion.experiment.measures import Intact, Margins
from lesion.experiment.ranking import Rank, Ranking
from lesion.experiment.rules import Rules
from lesion.experiment.skill import SkillKey, at_hand, sites_checksum
from lesion.experiment.survey import ScoreRest, TakeMeans
from lesion.experiment.surveying import survey_all
from lesion.models.copies import fingerprint
from lesion.patching.kept import KEPT
from lesion.results.cells import Cell
from lesion.results.settings import ALGORITHM, BY_EFFECTS
from lesion.runs.folder import different_run
from lesion.runs.run import Run, open_run
from lesion.runs.trials import R, Trial
from lesion.runs.workers import bytes_for
from lesion.units.state import frozen

# How many stretches of a skill's items a cell is measured on.
CURVE, FIRST_LOOK, BOTH_LOOKS = 1, 2, 3
_ITEMS_TO_COMPARE = 3


class Ask(NamedTuple):
    """A `cell` without its figures, and how to measure it.

    Attributes
    ----------
    share_of
        Other units, on the same items, whose loss the cell's is a share of.
    first_choices
        Whether to read a language model's likeliest token too.
    mask, fold
        What is applied in place of the `units`, just as a user would, and the only fold to score.
    """

    cell: Cell
    units: Units
    stretches: int = FIRST_LOOK
    share_of: Units | None = None
    first_choices: bool = False
    fold: int | None = None
    mask: Held | None = None


class Experiment:
    """An open run. Skills go by their names. Trials that its folder holds are not run again.

    Attributes
    ----------
    surveys, surveyed, intact
        For each skill: its survey's trial, what that found, and its intact margins.
    rankings, curves
        For each ranked skill: its ranking, and the margins from which its size was chosen.
    cells, margins_behind
        All that has been measured, by the cell as it was asked for; and each one's items.
    """

    def __init__(self, checked: Checked, run: Run, keys: Mapping[str, SkillKey]) -> None:
        self.checked, self.run, self.started = checked, run, time.monotonic()
        self.layout, self.settings, self.rules = checked.layout, checked.settings, Rules()
        chosen = survey_all(checked, keys, partial(self.finish, "intact margins"))
        self.skills = {name: own.skill for name, own in chosen.items()}
        self.surveys = {name: own.survey for name, own in chosen.items()}
        self.surveyed = {name: own.found for name, own in chosen.items()}
        self.intact = {name: self.surveyed[name].against(self.skills[name]) for name in keys}
        self.rankings: dict[str, Ranking] = {}
        self.curves: dict[str, dict[int, Margins]] = {}
        self.cells: dict[Cell, Cell] = {}
        self.margins_behind: dict[Cell, Margins] = {}
        for name in keys:
            self._require_same_margins(name)

    def finish(self, label: str, trials: Iterable[Trial[R]]) -> list[R]:
        named = list(trials)
        is_new = any(trial not in self.run.results for trial in named)
        shown = label if is_new and self.checked.request.place.progress else None
        results = self.run.finish(lambda _: named, shown)
        return [results[trial] for trial in named]

    def require_skills(self, names: Iterable[str]) -> None:
        for name in names:
            if why := self.surveyed[name].no_skill:
                raise AtChance(name, why)

    def take_means(self, names: Iterable[str]) -> None:
        self.finish("means", (TakeMeans(survey=self.surveys[n]) for n in dict.fromkeys(names)))

    def rank(self, names: Iterable[str], sized: bool = True, by_role: bool = False) -> None:
        settings, fields = self.settings, dict[str, Any](sized=sized, by_role=by_role)
        if sized:
            search = None if settings.search.method == "auto" else settings.search
            fields |= {"search": search, "objective": settings.objective, "size": settings.size}
        ranks = {name: Rank(survey=self.surveys[name], **fields) for name in names}
        needs_means = sized and settings.search.method not in BY_EFFECTS
        self.take_means(name for name in ranks if needs_means or not self.intact[name].twinned)
        found = self.finish("rankings", ranks.values())
        for (name, rank), ranked in zip(ranks.items(), found, strict=True):
            self.rankings[name] = rank.ranking(self.run.workspace, ranked)
            self.curves[name] = ranked.curve

    def measure(self, label: str, asks: Iterable[Ask]) -> list[Cell]:
        """The cells with their figures. Ask for many at once, so that workers share them."""
        listed = list(asks)
        self.prepare(label, listed)
        return [self.note(ask, self.margins(ask)) for ask in listed]

    def prepare(self, label: str, asks: Iterable[Ask]) -> None:
        """Run the trials that need one recording in a row, so that a process makes it once."""
        listed = list(asks)
        self._score_rest(ask for ask in listed if ask.stretches == BOTH_LOOKS)
        self.take_means(
            cell.task
            for cell, *_ in listed
            if (cell.stand_in or self.surveyed[cell.task].stand_in) != "twin"
        )
        wholes = (_whole(ask) for ask in listed if ask.share_of)
        by_recording = defaultdict(list)
        for ask in (*listed, *wholes):
            for stretch in self._stretches(ask):
                cell = ask.cell
                by_recording[cell.task, str(cell.stand_in), cell.action, stretch].append(ask)
        scores = []
        for (*_, stretch), alike in sorted(by_recording.items()):
            to_come = np.unique(np.concatenate([ask.units.every for ask in alike]))
            scores += [self._score(ask, stretch, to_come) for ask in alike]
        self.finish(label, scores)

    def margins(self, ask: Ask) -> Margins:
        """Of a cell that has been prepared."""
        return Margins.joined(self.run.results[self._score(ask, at)] for at in self._stretches(ask))

    def note(self, ask: Ask, found: Margins) -> Cell:
        """Work out a cell's figures, and keep it in place of any that had fewer items."""
        intact = self.intact[ask.cell.task]
        before, after, chosen = self._first_choices(ask.cell.task, found)
        self.margins_behind[ask.cell] = found
        self.cells[ask.cell] = cell = replace(
            ask.cell,
            size=ask.cell.size or round(np.mean(ask.units.sizes)),
            items=len(found.rows),
            share=intact.loss_over(found, self.margins(_whole(ask))) if ask.share_of else None,
            loss=intact.loss(found),
            damage=intact.damage(found),
            accuracy=intact.accuracy(found)["mean"],
            first_before=before,
            first_after=after,
            first_items=chosen,
        )
        return cell

    def _score_rest(self, asks: Iterable[Ask]) -> None:
        """In the intact model. A survey stops at the first look, where that shows a skill."""
        rests = {}
        for name, fold in dict.fromkeys((ask.cell.task, ask.fold) for ask in asks):
            rows = np.array(self.surveyed[name].rows)
            lacking = self.skills[name].fold[rows[np.isnan(self.intact[name].margins[rows])]]
            for own in np.unique(lacking if fold is None else lacking[lacking == fold]).tolist():
                rests[ScoreRest(survey=self.surveys[name], fold=own)] = name
        for name, rest in zip(rests.values(), self.finish("intact margins", rests), strict=True):
            self.intact[name] = self.intact[name].with_more(rest)

    def _stretches(self, ask: Ask) -> list[int]:
        stretches = self.surveyed[ask.cell.task].stretches[: ask.stretches]
        return [at for at, rows in enumerate(stretches) if len(rows)]

    def _score(self, ask: Ask, stretch: int, to_come: ArrayLike = ()) -> Trial[Margins]:
        cell = ask.cell
        survey, surveyed = self.surveys[cell.task], self.surveyed[cell.task]
        if ask.mask:
            return ScoreMasked(survey=survey, held=ask.mask, stretch=stretch, fold=ask.fold)
        return Score(
            survey=survey,
            units=ask.units,
            action=cell.action,
            stretch=stretch,
            stand_in=None if cell.stand_in == surveyed.stand_in else cell.stand_in,
            first_choices=ask.first_choices and stretch < FIRST_LOOK,
            to_come=to_come,
        )

    def _first_choices(
        self, name: str, found: Margins
    ) -> tuple[float, float, int] | tuple[None, None, None]:
        """The rates of right first choices before and after, and the items that have both."""
        intact = self.surveyed[name].intact
        before, after = (dict(zip(own.rows, own.first, strict=False)) for own in (intact, found))
        if not (rows := sorted(before.keys() & after.keys())):
            return None, None, None
        return fmean(before[r] for r in rows), fmean(after[r] for r in rows), len(rows)

    def _require_same_margins(self, name: str) -> None:
        """They show, as no checksum can, a changed tokenizer or metric."""
        stored: Intact = self.intact[name]
        skill, known = stored.skill, np.array(self.surveyed[name].intact.rows)
        rows = known[: None if skill.contents[0] is None else _ITEMS_TO_COMPARE]
        with frozen(skill.model):
            now = skill.score(skill.model, rows)[rows]
        scale = np.abs(stored.margins[known]).clip(max=stored.limit).mean()
        if not np.allclose(now, stored.margins[rows], ROUNDING, ROUNDING * scale):
            cause = f"the intact model scores {name!r} differently now"
            raise different_run(self.run.workspace.root, cause)


def _whole(ask: Ask) -> Ask:
    assert ask.share_of is not None
    return ask._replace(units=ask.share_of, share_of=None)


@contextmanager
def opened(checked: Checked, identity: Mapping[str, Any]) -> Iterator[Experiment]:
    """Hold the run's folder, with every skill surveyed.

    `identity` is what else, beside the model and the settings, may not change within that folder.
    """
    request, weights = checked.request, fingerprint(checked.request.model)
    whole = {
        "algorithm": ALGORITHM,
        "weights": weights,
        "sites": sites_checksum(checked.layout),
        # How many pairs get a word changes no trial, so a finished map can be given more.
        "settings": checked.settings.model_dump(mode="json", exclude={"judged"}),
        **identity,
    }
    with ExitStack() as held:
        keys = {
            name: held.enter_context(
                at_hand(skill, checked.layout, weights, request.origins.get(name))
            )
            for name, skill in checked.skills.items()
        }
        held.callback(KEPT.clear)
        place, each = request.place, bytes_for(request.model)
        run = open_run(place.folder, whole, place.compute, live=request.live, bytes_per_worker=each)
        yield Experiment(checked, held.enter_context(run), keys)
