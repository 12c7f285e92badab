"""The settings of a dissociation. The command line checks these before it imports torch."""

from typing import Literal

from pydantic import Field

from lesion.discovery.settings import Search
from lesion.masks.unit import Unit
from lesion.value import Value

# Raise it whenever equal settings would give another result, so that no run resumes across that.
ALGORITHM = 4
MAX_TASKS = 16

ObjectiveName = Literal["knockout", "keep"]
StandIn = Literal["mean", "zero"]

# Gates that start from the units' effects need fewer steps than gates that start from nothing.
DEFAULT_SEARCH = Search(method="auto", steps=20, batch_size=16)


class Settings(Value):
    """`dissociate` explains each of these. The default `ablation` is that of runs without one."""

    unit: Unit = "neuron"
    objective: ObjectiveName = "knockout"
    size: int | float | None = None
    seed: int = Field(default=0, ge=0, lt=2**32)
    mask_seeds: int = Field(default=3, ge=2)
    search: Search = DEFAULT_SEARCH
    ablation: StandIn = "zero"
