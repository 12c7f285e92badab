"""The study's settings, and which trials they ask for."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self, TypeVar

from pydantic import Field, model_validator

from lesion.runs.trials import Results, Trial
from lesion.studies.curriculum.arithmetic import HEADS, ActivationName, Network, WiringName
from lesion.studies.curriculum.results import Curves, Graph, Separation
from lesion.studies.curriculum.trials import Addition, Both, Separate
from lesion.studies.train import Training
from lesion.value import Count, Value

R = TypeVar("R")

# The validation accuracy at which a run has escaped.
LEARNED = 0.95
EXTRA_WIRINGS: tuple[WiringName, ...] = ("bernoulli-filled", "poor-expander")


class Settings(Value):
    """The defaults are the published scale, with the first guess at what the paper leaves out.

    docs/studies/curriculum.md explains each.
    """

    modulus: int = Field(default=97, ge=7, le=509)
    width: int = Field(default=128, ge=HEADS, multiple_of=HEADS)
    wirings: tuple[WiringName, ...] = Field(
        default=("dense", "biregular", "bernoulli"), min_length=1
    )
    sparsities: tuple[float, ...] = Field(default=(0.9, 0.95, 0.977), min_length=1)
    seeds: Count = 15
    dense_seeds: Count | None = 30
    first_seed: int = Field(default=100, ge=0)
    extra_wirings: tuple[WiringName, ...] = EXTRA_WIRINGS
    frozen_wirings: tuple[WiringName, ...] = ("dense", "biregular", "bernoulli")
    extra_seeds: int = Field(default=15, ge=0)

    activation: ActivationName = "relu"
    initial_scale: float = Field(default=0.02, gt=0)
    rescaled: bool = False

    first_steps: Count = 30_000
    grokked_at: float = Field(default=LEARNED, ge=0, le=1)
    second_steps: Count = 100_000
    stop_at: float | None = Field(default=None, ge=LEARNED, le=1)
    check_every: Count = 100
    batch_size: Count = 256
    learning_rate: float = Field(default=1e-3, gt=0)
    weight_decay: float = Field(default=0.6, ge=0)
    fresh_optimiser: bool = True
    bfloat16: bool = False
    compiled: bool = False
    stack: Count = 15
    seed_by_seed: bool = False
    verdict_items: int = Field(default=1000, ge=0)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        for listed in (self.wirings, self.extra_wirings, self.sparsities):
            if len(set(listed)) < len(listed):
                raise ValueError(f"{list(listed)} names one twice")
        if 0 < min(self.verdict_items, self.modulus**2 // 2) < 60:
            raise ValueError("a verdict needs 60 items and a modulus of 11; or give it 0 items")
        if not self.fresh_optimiser and self.stack > 1:
            raise ValueError("an optimiser can carry on for one seed at a time; set stack to 1")
        return self

    def networks(self) -> dict[Network, range]:
        """Each network and its seeds. The extra wirings are tried at the highest sparsity."""
        counts = {
            self._network(name, sparsity): (name == "dense" and self.dense_seeds) or self.seeds
            for name in self.wirings
            for sparsity in self.sparsities
        }
        for name in self.extra_wirings:
            counts.setdefault(self._network(name, max(self.sparsities)), self.extra_seeds)
        return {
            network: range(self.first_seed, self.first_seed + n) for network, n in counts.items()
        }

    def training(self, steps: int, good_enough: float | None, warm_up: bool = True) -> Training:
        return Training(
            steps=steps,
            learning_rate=self.learning_rate,
            weight_decay=self.weight_decay,
            betas=(0.9, 0.98),
            warmup=50 if warm_up else 0,
            check_every=self.check_every,
            keep="last",
            good_enough=good_enough,
        )

    def _network(self, wiring: WiringName, sparsity: float) -> Network:
        sparsity = 0 if wiring == "dense" else sparsity
        shared = {name: value for name, value in self if name in Network.model_fields}
        return Network(wiring=wiring, sparsity=sparsity, **shared)


@dataclass(frozen=True)
class Run:
    """One seed. `second` is None if it never grokked addition."""

    network: Network
    seed: int
    frozen: bool
    graph: Graph
    first: Curves
    second: Curves | None = None
    separation: Separation | None = None

    @property
    def condition(self) -> str:
        return self.network.label + ", frozen embeddings" * self.frozen


class Plan:
    """The `trials` that can be named, given the results so far, and the `runs` that have ended."""

    def __init__(self, settings: Settings, results: Results) -> None:
        self.settings, self.results = settings, results
        self.trials: list[Trial] = []
        self.runs: list[Run] = []
        for matched in self._first_phases():
            for first in matched:
                if self._ask(first):
                    self.runs += self._after(first)
            # Trials start in the order in which they are named, so later seeds must wait unnamed.
            if settings.seed_by_seed and any(first not in results for first in matched):
                break

    @property
    def seeds_in_training(self) -> set[int]:
        """The seeds of which some network has a phase still to finish."""
        phases = [trial for trial in self.trials if isinstance(trial, Addition | Both)]
        return {seed for phase in phases if phase not in self.results for seed in phase.seeds}

    def _first_phases(self) -> Iterator[list[Addition]]:
        """For each stack of seeds, every network that has them."""
        settings, networks = self.settings, self.settings.networks()
        for start in range(0, max(map(len, networks.values())), settings.stack):
            yield [
                Addition(
                    network=network,
                    seeds=tuple(seeds[start : start + settings.stack]),
                    training=settings.training(settings.first_steps, settings.grokked_at),
                    batch_size=settings.batch_size,
                    bfloat16=settings.bfloat16,
                    compiled=settings.compiled,
                    fresh_optimiser=settings.fresh_optimiser,
                )
                for network, seeds in networks.items()
                if len(seeds) > start
            ]

    def _ask(self, trial: Trial[R]) -> R | None:
        self.trials.append(trial)
        return self.results.get(trial)

    def _after(self, first: Addition) -> Iterator[Run]:
        settings, network, found = self.settings, first.network, self.results[first]
        curves = dict(zip(first.seeds, found.curves, strict=True))
        graphs = dict(zip(first.seeds, found.graphs, strict=True))
        grokked = [s for s in first.seeds if curves[s].addition[-1] >= settings.grokked_at]
        for seed in sorted({*first.seeds} - {*grokked}):
            yield Run(network, seed, False, graphs[seed], curves[seed])

        branches = {False: grokked}
        sparsest = network.sparsity in (0, max(settings.sparsities))
        if sparsest and network.wiring in settings.frozen_wirings:
            branches[True] = [s for s in grokked if s < settings.first_seed + settings.extra_seeds]
        for frozen, seeds in branches.items():
            second = Both(
                **first.model_dump(exclude={"seeds", "training"}),
                seeds=tuple(seeds),
                training=settings.training(
                    settings.second_steps, settings.stop_at, warm_up=settings.fresh_optimiser
                ),
                first=first,
                frozen_embeddings=frozen,
            )
            if seeds and (result := self._ask(second)):
                for seed, later in zip(seeds, result.curves, strict=True):
                    verdict = self._verdict(second, seed, later)
                    yield Run(network, seed, frozen, graphs[seed], curves[seed], later, verdict)

    def _verdict(self, second: Both, seed: int, curves: Curves) -> Separation | None:
        # The verdict sees the last weights, which a loss spike can have spoiled.
        knows_both = min(curves.addition[-1], curves.multiplication[-1]) >= LEARNED
        items = self.settings.verdict_items
        return (
            self._ask(Separate(trained=second, seed=seed, items=items))
            if items and knows_both
            else None
        )
