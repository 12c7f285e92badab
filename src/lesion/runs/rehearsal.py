"""A dry run: count a plan's trials, and estimate their time from short versions of them."""

import tempfile
import time
from collections import Counter
from collections.abc import Callable
from functools import cache
from pathlib import Path

import torch

from lesion.products import repeatable_on
from lesion.runs.compute import Compute
from lesion.runs.trials import Plan, R, Results, Trial, Workspace
from lesion.runs.workers import count_workers, own_device
from lesion.value import Value


class Estimate(Value):
    """`trials` counts each kind, and `seconds` is their sum. Print it for a few sentences.

    `peak_bytes` is the most memory that the run holds; on a GPU, the least that it needs there.
    Unless `checked`, the figures come from the config of a model that wasn't downloaded.
    """

    trials: dict[str, int]
    seconds: float
    device: str
    workers: int
    peak_bytes: int | None = None
    checked: bool = True

    def __str__(self) -> str:
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in self.trials.items())
        minutes = self.seconds / 60 / self.workers
        duration = f"{minutes / 60:,.0f} hours" if minutes > 180 else f"{max(1, minutes):.0f} min"
        lines = [
            f"About {sum(self.trials.values()):,} trials: {kinds}.",
            f"Roughly {duration} on {self.device}, {self.workers} at a time.",
        ]
        if self.peak_bytes:
            how = "Roughly" if self.device == "cpu" else "At least"
            lines.append(f"{how} {self.peak_bytes / 1e9:.1f} GB of its memory at the peak.")
        if not self.checked:
            lines.append("The model wasn't downloaded, so it hasn't been tried on the items.")
        return "\n".join(lines)


def estimate(plan: Plan, compute: Compute, bytes_per_worker: int = 0) -> Estimate:
    """Follow `plan` with each trial's `rehearse`, on this machine. Nothing is stored."""
    results, seconds, device = Results(), 0.0, own_device(compute.device)
    with repeatable_on(threads=1):
        while new := dict.fromkeys(trial for trial in plan(results) if trial not in results):
            for trial in new:
                results[trial], cost = trial.rehearse(device)
                seconds += cost
    return Estimate(
        trials=Counter(type(trial).__name__ for trial in results),
        seconds=seconds,
        device=device.type,
        workers=max(1, min(count_workers(compute, bytes_per_worker), len(results))),
    )


def extrapolated(
    sized: Callable[[int], Trial[R]], size: int, device: torch.device, sample: int = 20
) -> tuple[R, float]:
    """A stand-in result, and the seconds of `sized(size)` if time is linear in the size."""
    sample = max(2, min(sample, size))
    (_, least), (result, longer) = (_timed(sized(count), device) for count in (1, sample))
    return result, least + max(0, longer - least) * (size - 1) / (sample - 1)


@cache
def _timed(trial: Trial[R], device: torch.device) -> tuple[R, float]:
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(2):  # The first run imports and loads.
            started = time.monotonic()
            result = trial.run(Workspace(Path(folder), device))
    return result, time.monotonic() - started
