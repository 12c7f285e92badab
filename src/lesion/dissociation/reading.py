"""From the scores of one task's knockouts to that task's result."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from torch import Tensor
from torch.nn.functional import cosine_similarity

from lesion.discovery.ablations import Ablation
from lesion.dissociation.damage import Harm, Yardstick, selectivity
from lesion.dissociation.evaluation import Candidate, Evaluation
from lesion.dissociation.folds import other_than
from lesion.dissociation.knockout import VALIDATION_ITEMS, Choice
from lesion.dissociation.preference import answers_lie_one_way, shift
from lesion.dissociation.scoring import Score
from lesion.masks.select import overlap
from lesion.results import records
from lesion.runs.trials import Results
from lesion.stats.bootstrap import Interval, mean_interval
from lesion.tasks.pool import credit

T = TypeVar("T")

_EXAMPLES_PER_UNIT = 3


@dataclass(frozen=True)
class Reading:
    """An evaluation whose trials have run. `effects` has every task's, in the user's order."""

    of: Evaluation
    results: Results
    yardstick: Yardstick
    effects: Mapping[str, Tensor]

    def result(self, controls: Mapping[str, float]) -> records.TaskResult:
        """`controls` has the selectivity of those that took a search."""
        yardstick, task, pool = self.yardstick, self.of.task, self.yardstick.pool
        ablated, own = self.rows(self.of.ablated), yardstick.folds.items(task)
        harm = yardstick.harm(ablated, task)
        at_random = yardstick.damages(self.rows(self.of.random))
        random = records.Control(
            selectivity=selectivity(at_random, task), damage=self._named(at_random)
        )
        seen = other_than(self.of.saved.tested)
        parts = {
            "train": yardstick.folds.items(task, seen),
            "validation": yardstick.folds.sample(VALIDATION_ITEMS, seen, [task]),
            "test": own[~np.isnan(ablated[:, own]).all(axis=0)],
        }
        kept = yardstick.accuracies(self.rows(self.of.kept)) if self.of.kept else None
        return records.TaskResult(
            chance=pool.chance[own].mean(),
            items={name: len(items) for name, items in parts.items()},
            groups={name: yardstick.folds.count_groups(items) for name, items in parts.items()},
            intact=intact_accuracy(yardstick, task),
            ablated_accuracy=self._named(yardstick.accuracies(ablated)),
            kept_accuracy=None if kept is None else self._named(kept),
            damage=self._named(harm.damage),
            margin_loss=self._named(harm.margin_loss),
            firm_damage=self._named(yardstick.firm_damages(ablated)),
            selectivity=harm.selectivity,
            controls={
                "random": random,
                **{name: records.Control(selectivity=value) for name, value in controls.items()},
            },
            answers_lie_one_way=answers_lie_one_way(pool, task),
            preference=shift(yardstick, task, ablated),
            blind=self._blind(harm),
            knockout=self._saved_mask(),
            seeds=[
                self._replicate(*pair) for pair in zip(self.of.candidates, ablated, strict=True)
            ],
            examples=list(self._examples()),
        )

    def under_other_ablations(self) -> dict[Ablation, Harm]:
        scores = self.of.others.items()
        return {name: self.yardstick.harm(self.rows([s]), self.of.task) for name, s in scores}

    def rows(self, scores: Sequence[Score]) -> np.ndarray:
        return np.array([self.results[score].over(len(self.yardstick.pool)) for score in scores])

    @cached_property
    def saved_margins(self) -> np.ndarray:
        """Of every item."""
        return np.fmax(*self.rows([self.of.ablated[self.of.best], self.of.seen]))

    def _blind(self, harm: Harm) -> records.Blind:
        if self.of.blind != self.of.ablated:
            harm = self.yardstick.harm(self.rows(self.of.blind), self.of.task)
        own = self.effects[self.yardstick.pool.names[self.of.task]]
        return records.Blind(
            likeness={
                name: float(cosine_similarity(own, e, dim=0)) for name, e in self.effects.items()
            },
            sizes=[candidate.blind.removed for candidate in self.of.candidates],
            damage=self._named(harm.damage),
            margin_loss=self._named(harm.margin_loss),
            crossing=self._named(harm.crossing),
            random=self._named(self.yardstick.margin_losses(self.rows(self.of.random_blind))),
        )

    def _saved_mask(self) -> records.SavedMask:
        of, mask = self.of, self.of.saved.mask
        points = {**of.smaller, mask.removed: (of.ablated[of.best], of.random[of.best])}
        curve, random = (
            [
                records.Cut(size=size, damage=self._listed(self.yardstick.damages(self.rows([s]))))
                for size, s in zip(points, scores, strict=True)
            ]
            for scores in zip(*points.values(), strict=True)
        )
        return records.SavedMask(
            best=of.best,
            size=mask.removed,
            by_site={site: int((~kept).sum()) for site, kept in mask.items()},
            overlap_of_seeds=records.Overlap(**overlap([c.mask for c in of.candidates])),
            damage=self._named(
                self.yardstick.harm(self.rows([of.ablated[of.best]]), of.task).damage
            ),
            accuracy=self._named(self.yardstick.accuracies(self.saved_margins)),
            curve=curve,
            random=random,
        )

    def _replicate(self, candidate: Candidate, margins: np.ndarray) -> records.Replicate:
        choice = candidate.choice or Choice(merit=0, curve=[], gates=None)
        return records.Replicate(
            size=candidate.mask.removed,
            gates=choice.gates,
            curve=[cut.changed(damage=self._listed(cut.damage)) for cut in choice.curve],
            selectivity=selectivity(self.yardstick.damages(margins), self.of.task),
        )

    def _examples(self) -> Iterator[records.UnitExample]:
        pool, intact = self.yardstick.pool, self.yardstick.intact
        for unit, score in self.of.alone.items():
            (label,), (margins,) = self.of.saved.mask.layout.labels([unit]), self.rows([score])
            for item in np.argsort(margins - intact)[:_EXAMPLES_PER_UNIT]:
                if margins[item] < intact[item]:
                    yield records.UnitExample(
                        unit=label,
                        item=pool.row[item] + 1,
                        text=pool.texts[item],
                        intact=intact[item],
                        ablated=margins[item],
                    )

    def _named(self, by_task: Any) -> dict[str, Any]:
        return dict(zip(self.effects, self._listed(by_task), strict=True))

    def _listed(self, by_task: Sequence[T] | np.ndarray) -> list[T]:
        return [by_task[self.yardstick.pool.names.index(name)] for name in self.effects]


def intact_accuracy(yardstick: Yardstick, task: int) -> Interval:
    items = yardstick.folds.items(task)
    right = credit(yardstick.intact[items], yardstick.pool.chance[items])
    return mean_interval(right, yardstick.folds.group[items])
