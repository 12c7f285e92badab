"""What a dissociation and a map do alike, before and after their stages."""

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol, TypeVar

from torch import nn

from lesion.dissociation.setup import Setup
from lesion.errors import LesionWarning
from lesion.masks.locate import coverage
from lesion.masks.sites import count_parameters
from lesion.report import write_run
from lesion.results.records import ModelInfo
from lesion.results.stored import Stored
from lesion.runs.compute import Compute
from lesion.runs.run import Run, open_run
from lesion.runs.workers import bytes_for


class _Checked(Protocol):
    @property
    def setup(self) -> Setup: ...

    @property
    def identity(self) -> dict[str, object]: ...


C = TypeVar("C", bound=_Checked)
R = TypeVar("R", bound=Stored)


def conduct(
    model: nn.Module,
    checks: AbstractContextManager[C],
    stages: Callable[[C, Run], R],
    out: Path | None,
    compute: Compute | None,
) -> R:
    """Make the checks, run the stages, save their result in `out`, and warn of its cautions."""
    # The folder is claimed only after the checks, so that a mistake leaves it free.
    with (
        checks as checked,
        open_run(
            out,
            checked.identity,
            compute or Compute(),
            live=checked.setup.source is None,
            bytes_per_worker=bytes_for(model),
        ) as run,
    ):
        result = stages(checked, run)
        if out is not None:
            result = write_run(result, out)
    for caution in result.cautions:
        warnings.warn(caution, LesionWarning, stacklevel=4)
    return result


def model_info(model: nn.Module, setup: Setup) -> ModelInfo:
    return ModelInfo(
        name=getattr(model, "name_or_path", None) or type(model).__name__,
        parameters=count_parameters(model),
        sha256=setup.weights,
        searched=coverage(model, setup.layout),
    )
