"""Which trials to run, given the results so far; and which of them the summary reads."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from lesion.results.settings import Search
from lesion.runs.trials import Results, Trial
from lesion.studies.subroutines.base import Pretrain, TrainBase
from lesion.studies.subroutines.judge import Judge
from lesion.studies.subroutines.masks import (
    Alone,
    FindMask,
    MaskSearch,
    Network,
    ScoreMask,
    Searched,
    Sides,
)
from lesion.studies.subroutines.networks import Architecture
from lesion.studies.subroutines.race import race
from lesion.studies.subroutines.settings import Language, Settings, Vision
from lesion.studies.subroutines.stimuli import BLOCK, Data
from lesion.studies.train import Training

CHANCE = 0.25
SHARPNESS = (1.0, 200.0)

Some = TypeVar("Some", bound=Trial)
ReadingName = Literal["published", "mended", "full length"]


def difference(sides: Sides) -> float:
    """Accuracy on the target minus that on the other set, neither taken below chance."""
    return max(sides["target"].accuracy, CHANCE) - max(sides["other"].accuracy, CHANCE)


def published_merit(found: Searched, gate: float) -> float:
    return -difference(found.ablated) if found.alone >= gate else 0


def mended_merit(found: Searched, gate: float) -> tuple[bool, float]:
    """A mask that does its subroutine beats any that doesn't; among those, the nearest wins."""
    passes = found.alone >= gate
    return passes, -difference(found.ablated) if passes else found.alone


@dataclass(frozen=True)
class Base:
    model: str
    trial: TrainBase
    passed: bool


@dataclass(frozen=True)
class Measurement:
    """`grid` has the searches from which the mended reading chose."""

    reading: ReadingName
    model: str
    trial: ScoreMask
    grid: Sequence[FindMask]


class Plan:
    def __init__(self, settings: Settings, results: Results) -> None:
        self.settings, self.results = settings, results
        self.trials: list[Trial] = []
        self.bases: list[Base] = []
        self.prunings: list[tuple[str, FindMask]] = []
        self.measurements: list[Measurement] = []
        self.verdicts: list[tuple[str, Judge]] = []
        self.data = {task: self._data(task) for task in settings.tasks}
        for data, model in itertools.product(self.data.values(), settings.models):
            for base in self._base_models(data, model):
                passed = results[base].test_accuracy >= settings.gate
                self.bases.append(Base(model, base, passed))
                if passed:
                    self._examine(model, base)

    def _done(self, trials: Iterable[Some]) -> list[Some]:
        """Ask for `trials`, and return those that have their results."""
        wanted = list(trials)
        self.trials += wanted
        return [trial for trial in wanted if trial in self.results]

    def _best(self, trials: Sequence[Some], merit: Callable[[Some], Any]) -> Some | None:
        """Ask for `trials`, and return the best once all are done. Ties go to the first."""
        if len(self._done(trials)) < len(trials):
            return None
        return max(trials, key=merit)

    def _ready(self, *data: Data) -> bool:
        stimuli = [trial for one in data for trial in one.all_stimuli()]
        return len(self._done(stimuli)) == len(stimuli)

    def _data(self, task: str) -> Data:
        settings = self.settings
        sizes = settings.items
        if isinstance(settings, Language) and task.startswith("anaphora"):
            sizes = settings.anaphora_items
        shared = settings.model_dump(include={"separate", "side", "legible", "matched"})
        return Data(task=task, sizes=sizes, side=shared.pop("side", None), **shared)

    def _base_models(self, data: Data, model: str) -> list[TrainBase]:
        settings = self.settings
        architecture = Architecture(name=model.removesuffix("+simclr"), side=data.side)
        pretraining = None
        if isinstance(settings, Vision) and model.endswith("+simclr"):
            pretraining = self._pretraining(settings, architecture)
            if not self._ready(*self.data.values()) or not self._done([pretraining]):
                return []
        if not self._ready(data):
            return []

        def base(rate: float, batch_size: int, seed: int) -> TrainBase:
            epoch = -(-data.sizes[0] // batch_size)
            training = Training(
                steps=settings.base_epochs * epoch,
                learning_rate=rate,
                check_every=epoch,
                warmup=epoch // 2 if settings.anneal else 0,
                final_share=0.05 if settings.anneal else 1,
                patience=settings.patience,
                good_enough=settings.good_enough,
            )
            return TrainBase(
                architecture=architecture,
                data=data,
                training=training,
                batch_size=batch_size,
                seed=seed,
                pretraining=pretraining,
                logit_scale=settings.logit_scale,
                flips=isinstance(settings, Vision) and settings.flips,
            )

        grid = itertools.product(settings.base_learning_rates, settings.base_batch_sizes)
        first, *others = tried = [base(rate, batch_size, seed=0) for rate, batch_size in grid]
        best = self._best(tried, lambda t: -self.results[t].validation.loss) if others else first
        if best is None:
            return []
        return self._done(best.changed(seed=s) for s in range(settings.base_seeds))

    def _pretraining(self, settings: Vision, architecture: Architecture) -> Pretrain:
        views = 2 * settings.simclr_batch_size
        epoch = -(-len(self.data) * settings.items[0] // views)
        training = Training(
            steps=settings.simclr_epochs * epoch,
            learning_rate=5e-4,
            check_every=epoch,
            final_share=0.02,
        )
        data = tuple(self.data.values())
        return Pretrain(
            architecture=architecture, data=data, training=training, batch_size=views, seed=0
        )

    def grid(
        self, network: Network, rule: Literal["a", "b", "both"], starts: Sequence[int]
    ) -> list[FindMask]:
        settings = self.settings
        # Whole blocks only, so that no problem is cut in two.
        items = settings.mask_items and -(-settings.mask_items // BLOCK) * BLOCK
        epoch = -(-min(network.data.sizes[0], items or 10**12) // settings.mask_batch_size)
        return [
            FindMask(
                network=network,
                rule=rule,
                start=start,
                search=Search(
                    steps=settings.mask_epochs * epoch,
                    batch_size=settings.mask_batch_size,
                    learning_rate=rate,
                    damping=0,
                    initial_score=score,
                    sharpness=SHARPNESS,
                ),
                penalty=settings.penalty,
                items=items,
                seed=0,
            )
            for start, rate, score in itertools.product(
                starts, settings.mask_learning_rates, settings.initial_scores
            )
        ]

    def _accuracies(self, trials: Sequence[MaskSearch[Alone]]) -> list[float] | None:
        if len(self._done(trials)) < len(trials):
            return None
        return [self.results[trial].alone for trial in trials]

    def _examine(self, model: str, base: TrainBase) -> None:
        settings, results = self.settings, self.results
        untrained = Network(architecture=base.architecture, data=base.data, seed=base.seed)
        trained = untrained.changed(base=base)
        if settings.pruned:
            pruning = self._best(self.grid(trained, "both", [0]), lambda t: results[t].alone)
            if pruning is None:
                return
            self.prunings.append((model, pruning))
            trained = trained.changed(pruning=pruning)

        # Ordered by network, so that a worker can keep the frozen blocks' output between trials.
        rules: tuple[Literal["a", "b"], ...] = ("a", "b")
        for network, rule in itertools.product((trained, untrained), rules):
            at_full_length = {self._short(t): t for t in self.grid(network, rule, settings.starts)}
            grid = list(at_full_length)
            if settings.race:
                if (winner := race(grid, self._accuracies)) is None:
                    continue
                grid = [winner]
            if mended := self._best(grid, lambda t: mended_merit(results[t], settings.gate)):
                self._measure("mended", model, mended, grid)
                is_first = (model, base.data.task, base.seed, rule) == self._first
                if settings.short_steps and settings.short_check and is_first and network.base:
                    self._measure("full length", model, at_full_length[mended])
            if network is trained and (
                best := self._best(grid, lambda t: published_merit(results[t], settings.gate))
            ):
                self._measure("published", model, best)
                control = best.changed(network=untrained, penalty=settings.penalty)
                self._measure("published", model, control)
        if settings.verdict_steps:
            judge = Judge(network=trained, start=settings.starts[0], steps=settings.verdict_steps)
            self.verdicts += [(model, done) for done in self._done([judge])]

    @property
    def _first(self) -> tuple[str, str, int, str]:
        return self.settings.models[0], self.settings.tasks[0], 0, "a"

    def _short(self, trial: FindMask) -> FindMask:
        settings = self.settings
        if not settings.short_steps:
            return trial
        short = trial.shortened(settings.short_steps, settings.short_batch_size)
        penalty = settings.short_penalty
        # An untrained network's loss is all but flat, so a higher penalty leaves it no weight.
        if penalty is None or trial.network.base is None:
            return short
        return short.changed(penalty=penalty)

    def _measure(
        self, reading: ReadingName, model: str, winner: FindMask, grid: Sequence[FindMask] = ()
    ) -> None:
        seeds = range(1 if reading == "full length" else self.settings.mask_seeds)
        found = self._done(winner.changed(seed=seed) for seed in seeds)
        scored = self._done(ScoreMask(found=mask) for mask in found)
        self.measurements += [Measurement(reading, model, trial, grid) for trial in scored]
