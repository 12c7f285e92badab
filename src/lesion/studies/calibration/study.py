"""The calibration study: its settings, trials and rates."""

from collections.abc import Iterator
from itertools import cycle, islice, product
from typing import Any, Self, get_args

from pydantic import Field, NonNegativeInt, model_validator

from lesion.models.hub import ModelSpec
from lesion.models.pinned import PinnedModel
from lesion.report.page import Summary
from lesion.runs.trials import Results, Trial, Workspace
from lesion.studies.calibration import rates
from lesion.studies.calibration.families import FAMILIES, SIDES
from lesion.studies.calibration.networks import Shape
from lesion.studies.calibration.pretrained import APART, ONE_SKILL, Pretrained
from lesion.studies.calibration.trials import VARIANTS, Examine
from lesion.studies.study import Study
from lesion.value import Value


class Settings(Value):
    """Toy `networks` a side for the default variant, and `others` a side for each other one.

    Each of the pretrained `models` gets its entry of `one_skill` cases, and of `apart` ones.
    A planted skill is tested on unseen prompts, or `by_noun` on unseen nouns.
    """

    variants: tuple[str, ...] = tuple(VARIANTS)
    networks: int = Field(default=200, ge=1)
    others: int = Field(default=20, ge=1)
    items: int = Field(default=400, ge=100)
    first_seed: int = Field(default=1000, ge=0)
    models: tuple[str, ...] = ()
    one_skill: tuple[NonNegativeInt, ...] = ()
    apart: tuple[NonNegativeInt, ...] = ()
    model_items: int = Field(default=200, ge=100)
    by_noun: bool = False

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not (self.variants or self.models) or not set(self.variants) <= set(VARIANTS):
            raise ValueError(f"variants must be among {list(VARIANTS)}")
        if not len(self.models) == len(self.one_skill) == len(self.apart):
            raise ValueError("one_skill and apart each need a number of cases for every model")
        return self


def plan(settings: Settings, results: Results) -> list[Trial]:
    return [*_cases(settings), *_networks(settings)]


def _cases(settings: Settings) -> list[Pretrained]:
    cases = []
    for name, one_skill, apart in zip(
        settings.models, settings.one_skill, settings.apart, strict=True
    ):
        model, kinds = (
            PinnedModel.of(ModelSpec(name)),
            [*islice(cycle(ONE_SKILL), one_skill), *[APART] * apart],
        )
        shared: dict[str, Any] = {"items": settings.model_items, "by_noun": settings.by_noun}
        cases += [
            Pretrained(model=model, kind=kind, seed=seed, **shared)
            for seed, kind in enumerate(kinds, start=settings.first_seed)
        ]
    # The quickest first, so that a run which is cut short has most to show.
    return sorted(cases, key=lambda case: case.kind != APART)


def _networks(settings: Settings) -> Iterator[Examine]:
    for variant in settings.variants:
        unit, count = (
            VARIANTS[variant].unit,
            settings.networks if variant == "default" else settings.others,
        )
        shapes: tuple[Shape, ...] = ("transformer",) if unit == "head" else get_args(Shape)
        counts = {
            "modular": count,
            "not modular": count,
            "partly shared": count // 7 * (variant == "default"),
        }
        for side, wanted in counts.items():
            # Weights are tried on every family, to show how they answer a question about neurons.
            families = [
                name
                for name, family in FAMILIES.items()
                if SIDES[family.answer] == side and (unit in family.units or unit == "weight")
            ]
            kinds = islice(cycle(product(shapes, families)), wanted)
            for seed, (shape, family) in enumerate(kinds, start=settings.first_seed):
                yield Examine(
                    variant=variant, family=family, shape=shape, seed=seed, items=settings.items
                )


def summarise(settings: Settings, results: Results, workspace: Workspace) -> Summary:
    cases = {trial: results[trial] for trial in _cases(settings) if trial in results}
    networks = {trial: results[trial] for trial in _networks(settings) if trial in results}
    parts = [rates.on_models(cases)] if cases else []
    parts += [rates.on_networks(networks)] if networks else []
    return Summary(
        " ".join(part.headline for part in parts) or "No trial finished.",
        [row for part in parts for row in part.table],
        [section for part in parts for section in part.sections],
        [note for part in parts for note in part.notes],
    )


_PRETRAINED: dict[str, Any] = {
    "models": ("EleutherAI/pythia-70m", "distilbert/distilgpt2"),
    "one_skill": (35, 6),
    "apart": (18, 4),
}

CALIBRATION = Study(
    "calibration",
    "How often the verdict is wrong, on toy and pretrained models with a known answer.",
    {
        "smoke": Settings(variants=("default", "published"), networks=2, others=1, items=200),
        "laptop": Settings(**_PRETRAINED),
        "toy": Settings(),
        "pretrained": Settings(variants=(), **_PRETRAINED),
        "paper": Settings(networks=2000, others=200, **_PRETRAINED).changed(
            one_skill=(240, 240), apart=(100, 100)
        ),
    },
    plan,
    summarise,
    models=lambda settings: settings.models,
)
