"""One skill's ranking of units, and how many of them count. Neither depends on another skill."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save

from lesion.atomic import write_atomically
from lesion.experiment.cell import Score, Units
from lesion.experiment.measures import Margins
from lesion.experiment.procedure import PROCEDURE
from lesion.experiment.survey import Survey
from lesion.patching.effects import Effects, prices
from lesion.patching.gates import search
from lesion.patching.objectives import Keep, Knockout
from lesion.patching.refine import Refinement
from lesion.patching.roles import ByRole, why_no_positions
from lesion.results.cells import Action
from lesion.results.settings import ObjectiveName, Search
from lesion.runs.trials import Trial, Workspace
from lesion.units.select import count_units
from lesion.value import Value

_EFFECTS, _SCORES, _ROLES = "effects.safetensors", "scores.safetensors", "roles.safetensors"
# A curve starts where the top units have this much effect, and ends at this share of the margin.
_CURVE = (0.1, 0.9)
# The items of one fold take turns at so many sizes under an area.
_SIZES_PER_FOLD = 8
# Where effects trail off, a skill's units are at least so many times its knockout.
_KNOCKOUTS_OF_UNITS = 4

# From a fold, a seed and a checkpoint.
_ScoresOfFold = Callable[[int, int, Path], np.ndarray]


@dataclass(frozen=True)
class Ranking:
    """Units in order, for each fold from the other folds.

    `learned` scores replace the effects, and `barred` units are left out. `sizes` and `gains` are
    as in `Ranked`. `by_role` splits the total effects by the roles of the tokens, if any.
    """

    effects: Effects
    prices: np.ndarray
    barred: np.ndarray
    learned: np.ndarray | None
    sizes: Sequence[int] = ()
    gains: Sequence[float] = ()
    by_role: Mapping[str, np.ndarray] = field(default_factory=dict)

    @cached_property
    def steady(self) -> list[np.ndarray]:
        return [self.effects.steady(fold) for fold in range(self.effects.batches.shape[1])]

    @cached_property
    def orders(self) -> list[np.ndarray]:
        by_effect = (effects / self.prices for effects in self.steady)
        return list(map(self._order, by_effect if self.learned is None else self.learned))

    def top(self, sizes: Sequence[int] | int) -> Units:
        counts = np.broadcast_to(sizes, len(self.orders))
        return Units.of([order[:count] for order, count in zip(self.orders, counts, strict=True)])

    @cached_property
    def knockout(self) -> Units:
        return self.top(self.sizes)

    @property
    def from_other_wordings(self) -> Units:
        """For each fold and class of wording, the knockout as ranked without either."""
        sets = [
            self._order(self.effects.steady(fold, wording) / self.prices)[:size]
            for fold, size in enumerate(self.sizes)
            for wording in range(len(self.effects.batches))
        ]
        return Units.of(sets).changed(by_wording=True)

    @cached_property
    def held(self) -> list[np.ndarray]:
        """For each fold, the top units that hold most of the positive effects."""
        gathered = map(self.gathered, range(len(self.orders)))
        ends = (np.searchsorted(own, PROCEDURE.most_of_effect * own[-1]) + 1 for own in gathered)
        return [o[: max(e, size)] for o, e, size in zip(self.orders, ends, self.sizes, strict=True)]

    @property
    def trails_off(self) -> bool:
        """In a language model, thousands of units do a little for any task that reads words."""
        return bool(np.mean(list(map(len, self.held))) > PROCEDURE.widest)

    @cached_property
    def units(self) -> list[np.ndarray]:
        """For each fold, the units that shares and relations speak of."""
        if not self.trails_off:
            return self.held
        counts = (max(PROCEDURE.top_units, _KNOCKOUTS_OF_UNITS * size) for size in self.sizes)
        return [units[:count] for units, count in zip(self.held, counts, strict=True)]

    def leading(self, fold: int) -> np.ndarray:
        """Those that may be common. With the trailing ones, every two skills would overlap."""
        units = self.units[fold]
        return units[: len(units) // 2] if self.trails_off else units

    @property
    def reach(self) -> int:
        return max(map(len, self.units))

    def area(self, reach: int) -> Units:
        """From 1 to `reach` of its units, in even steps of the logarithm."""
        folds = len(self.units)
        steps = (np.arange(_SIZES_PER_FOLD * folds).reshape(-1, folds).T + 0.5) / folds
        sizes = np.round(reach ** (steps / _SIZES_PER_FOLD)).astype(int)
        return Units.of(
            [own[:size] for own, row in zip(self.units, sizes, strict=True) for size in row]
        )

    def losses(self, fold: int) -> np.ndarray:
        """Its effects on a scale that other skills share.

        Effects sum to 1, so a skill with more stages has less of them in each, though it needs all.
        """
        return self.gains[fold] * self.steady[fold]

    def own(self, other: "Ranking", apart: float) -> Units:
        """Its best units that do over `apart` times as much for it as for the `other`."""
        sets = []
        for fold, units in enumerate(self.held):
            ours, theirs = self.losses(fold)[units], other.losses(fold)[units]
            sets.append(units[ours > apart * np.abs(theirs)][: len(self.units[fold])])
        return Units.of(sets)

    def common(self, other: "Ranking", apart: float) -> Units:
        """The units of either that serve both, with neither effect over `apart` times the other."""
        sets = []
        for fold in range(len(self.orders)):
            units = np.union1d(self.leading(fold), other.leading(fold))
            less, more = np.sort([self.losses(fold)[units], other.losses(fold)[units]], axis=0)
            best_first = np.argsort(-less, kind="stable")
            sets.append(units[best_first][((less > 0) & (more <= apart * less))[best_first]])
        return Units.of(sets)

    def gathered(self, fold: int) -> np.ndarray:
        """The summed effect of the top 1, 2, 3... units. A loss is smoother in it than in size."""
        return self.steady[fold][self.orders[fold]].clip(min=0).cumsum(dtype=float)

    def ladder(self) -> Iterator[int]:
        """Sizes that double while a single unit may matter, and then grow fourfold."""
        gathered = np.mean([self.gathered(fold) for fold in range(len(self.orders))], axis=0)
        useful = min(max((own > 0).sum() for own in self.steady), len(gathered))
        size, last = 1, int(useful if self.learned is None else len(gathered))
        while size < last:
            following = size * (2 if size < 16 or last < 256 else 4)
            if gathered[min(following, last) - 1] >= _CURVE[0]:
                yield size
            size = following
        yield max(1, last)

    def _order(self, scores: np.ndarray) -> np.ndarray:
        order = np.argsort(-scores, kind="stable")
        return order[~np.isin(order, self.barred)]


class Ranked(Value):
    """The `curve` over size, and what follows from it for each fold: the knockout's size, and the
    gain from its units' summed effect to their measured loss."""

    curve: dict[int, Margins] = {}  # noqa: RUF012
    sizes: list[int] = []  # noqa: RUF012
    gains: list[float] = []  # noqa: RUF012


class Rank(Trial[Ranked]):
    """With `sized` off, as for given masks, it only takes the effects.

    `by_role` also splits them by the roles of the tokens, where the task allows it.
    """

    survey: Survey
    search: Search | None = None
    objective: ObjectiveName = "knockout"
    size: int | float | None = None
    sized: bool = True
    by_role: bool = False

    @property
    def action(self) -> Action:
        return "out" if self.objective == "knockout" else "back"

    @property
    def refines(self) -> bool:
        return self.search is not None and self.search.method == "refined"

    def run(self, workspace: Workspace) -> Ranked:
        self._effects(workspace).save(workspace.folder(self) / _EFFECTS)
        if not self.sized:
            return Ranked()
        if self.search is not None:
            scores = self._learned(self.search, workspace)
            write_atomically(workspace.folder(self) / _SCORES, save({"scores": scores}))
        skill, ranking = self.survey.skill.load(workspace.device), self.ranking(workspace, Ranked())
        intact = workspace.result(self.survey).against(skill)
        measure = intact.loss if self.action == "out" else intact.regained
        curve, to_come = {}, ranking.top(PROCEDURE.widest).every
        score = partial(Score, survey=self.survey, action=self.action, to_come=to_come)
        for size in ranking.ladder():
            curve[size] = score(units=ranking.top(size)).run(workspace)
            if measure(curve[size])["mean"] >= _CURVE[1]:
                break

        aim = PROCEDURE.knocks_out if self.action == "out" else PROCEDURE.enough
        given = None if self.size is None else count_units(self.size, self.survey.skill.layout)
        sizes, gains = [], []
        for fold in range(skill.dealing.folds):
            shares = [measure(found.among(skill.fold != fold))["mean"] for found in curve.values()]
            size, gain = _size_for(aim, list(curve), shares, ranking, fold)
            sizes.append(size if given is None else given)
            gains.append(gain)
        return Ranked(curve=curve, sizes=sizes, gains=gains)

    def ranking(self, workspace: Workspace, ranked: Ranked, learned: bool = True) -> Ranking:
        folder, twinned = workspace.folder(self), workspace.result(self.survey).stand_in == "twin"
        return Ranking(
            Effects.load(folder / _EFFECTS),
            np.ones(1) if self.refines else prices(self.survey.skill.layout),
            np.zeros(0) if twinned else self.survey.start_units(workspace),
            load_file(folder / _SCORES)["scores"] if self.search and learned else None,
            ranked.sizes,
            ranked.gains,
            load_file(folder / _ROLES) if (folder / _ROLES).exists() else {},
        )

    def _effects(self, workspace: Workspace) -> Effects:
        skill, found = self.survey.skill.load(workspace.device), workspace.result(self.survey)
        rows, intact = np.array(found.rows[: PROCEDURE.ranked_items]), found.against(skill)
        looked = np.concatenate(found.stretches[:2])
        typical = np.abs(intact.margins[looked]).clip(max=found.limit).mean()
        swing = typical * intact.swing(found.twins or found.intact)["mean"]
        weight = skill.balance.within(rows).weight / (len(rows) * swing)
        # No more than a stretch has, so that the first twins are found recorded.
        step = min(found.items_per_batch, PROCEDURE.curve_items)
        patcher = replace(self.survey.patcher(workspace), items_per_batch=step)
        blocks = np.column_stack([skill.wording_class, skill.fold])[rows]
        shape = int(skill.wording_class.max()) + 1, skill.dealing.folds
        roles = ByRole(patcher) if self.by_role and not why_no_positions(patcher) else None
        with patcher.running():
            slots = roles.slots if roles else None
            effects = Effects.integrated(patcher, rows, blocks, shape, weight, found.limit, slots)
        if roles:
            write_atomically(workspace.folder(self) / _ROLES, save(roles.effects))
        return effects

    def _learned(self, settings: Search, workspace: Workspace) -> np.ndarray:
        """For each fold, scores from the other folds."""
        dealing = self.survey.skill.dealing
        scores_of = (self._refined if self.refines else self._searched)(settings, workspace)
        paths = [workspace.folder(self) / f".fold-{fold}" for fold in range(dealing.folds)]
        first_seed = dealing.seed * dealing.folds
        scores = [scores_of(fold, first_seed + fold, path) for fold, path in enumerate(paths)]
        for path in paths:
            path.unlink(missing_ok=True)
        return np.stack(scores)

    def _refined(self, settings: Search, workspace: Workspace) -> _ScoresOfFold:
        skill, found = self.survey.skill.load(workspace.device), workspace.result(self.survey)
        rows = np.array(found.rows[: PROCEDURE.ranked_items])
        patcher, weight = self.survey.patcher(workspace), skill.balance.within(rows).weight
        refinement = Refinement(patcher, skill.group, weight, found.limit, settings)
        orders = self.ranking(workspace, Ranked(), learned=False).orders

        def scores_of(fold: int, seed: int, checkpoint: Path) -> np.ndarray:
            others = rows[skill.fold[rows] != fold]
            with patcher.running():
                order = refinement.of(orders[fold], others, seed, checkpoint)
            scores = np.zeros(patcher.layout.size, dtype=np.int64)
            scores[order] = np.arange(len(order), 0, -1)
            return scores

        return scores_of

    def _searched(self, settings: Search, workspace: Workspace) -> _ScoresOfFold:
        """Gates and the other methods work against the means, or zero, and never against twins."""
        key, means = self.survey.skill, self.survey.means(workspace)
        skill = key.load(workspace.device)
        with self.survey.patcher(workspace).running():
            intact = skill.score(skill.model, skill.rows)
        goal = Knockout if self.objective == "knockout" else Keep

        def scores_of(fold: int, seed: int, path: Path) -> np.ndarray:
            objective = goal(skill, intact, skill.rows[skill.fold[skill.rows] != fold])
            found = search(
                skill.model, key.layout, objective, settings, seed, means=means, checkpoint=path
            )
            return found.float().numpy(force=True)

        return scores_of


def _size_for(
    aim: float, sizes: list[int], shares: list[float], ranking: Ranking, fold: int
) -> tuple[int, float]:
    """Where the curve first reaches `aim`, or all but levels off below it, and the gain there."""
    aim = min(aim, _CURVE[1] * max(shares))
    if aim <= 0:
        return sizes[0], 1
    at = next(at for at, share in enumerate(shares) if share >= aim)
    others = [other for other in range(len(ranking.orders)) if other != fold]
    gathered = np.mean([ranking.gathered(other) for other in others], axis=0)
    below = (gathered[sizes[at - 1] - 1], shares[at - 1]) if at else (0, 0)
    wanted = np.interp(aim, [below[1], shares[at]], [below[0], gathered[sizes[at] - 1]])
    size = 1 + np.searchsorted(ranking.gathered(fold), wanted)
    return int(min(size, sizes[min(at + 1, len(sizes) - 1)])), aim / wanted if wanted > 0 else 1
