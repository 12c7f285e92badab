"""Where a job runs. The command line checks this before it imports torch."""

from typing import Self

from pydantic import model_validator

from lesion.value import Count, Value


class Compute(Value):
    """Where a job's trials run.

    Parameters
    ----------
    workers
        Local processes. By default one for each GPU, or else each core, as far as memory allows.
    cluster
        The address of a Dask scheduler whose workers can reach the run folder.
    device
        auto, cpu, mps, cuda or cuda:N.
    """

    workers: Count | None = None
    cluster: str | None = None
    device: str = "auto"

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if self.workers is not None and self.cluster is not None:
            raise ValueError("give a number of local workers or a cluster, not both")
        return self
