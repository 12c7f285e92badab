"""The curriculum study, at each scale."""

from lesion.runs.trials import Results, Trial
from lesion.studies.curriculum.plan import Plan, Settings
from lesion.studies.curriculum.summary import summarise
from lesion.studies.study import Study


def _plan(settings: Settings, results: Results) -> list[Trial]:
    return Plan(settings, results).trials


def _check(settings: Settings) -> None:
    for network, seeds in settings.networks().items():
        for seed in seeds[:1]:
            network.mask(seed)


CURRICULUM = Study(
    "curriculum",
    "Does sparse wiring decide whether multiplication is learned after addition?",
    {
        "smoke": Settings(
            modulus=13,
            width=32,
            sparsities=(0.9,),
            seeds=2,
            dense_seeds=None,
            extra_seeds=1,
            first_steps=20,
            grokked_at=0,
            second_steps=20,
            check_every=10,
            verdict_items=0,
        ),
        "laptop": Settings(
            sparsities=(0.977,),
            seeds=6,
            dense_seeds=None,
            frozen_wirings=("biregular",),
            extra_seeds=3,
            first_steps=6000,
            second_steps=4000,
            stop_at=0.99,
            check_every=250,
            stack=1,
            verdict_items=300,
        ),
        "workstation": Settings(
            activation="gelu",
            weight_decay=0.3,
            sparsities=(0.977,),
            dense_seeds=None,
            first_seed=200,
            extra_seeds=0,
            first_steps=10_000,
            second_steps=12_000,
            stop_at=0.99,
            check_every=250,
            stack=1,
            seed_by_seed=True,
            verdict_items=300,
        ),
        "gpu": Settings(
            activation="gelu",
            weight_decay=0.3,
            sparsities=(0.977,),
            seeds=30,
            dense_seeds=15,
            first_seed=300,
            first_steps=10_000,
            second_steps=30_000,
            stop_at=0.99,
            check_every=250,
            bfloat16=True,
            compiled=True,
            stack=30,
            verdict_items=0,
        ),
        "paper": Settings(activation="gelu", weight_decay=0.3),
    },
    _plan,
    summarise,
    _check,
)
