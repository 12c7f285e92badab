"""Times, taken in turn so that each contender meets the same machine; and peak memory."""

import multiprocessing
import re
import statistics
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch

from lesion.runs.folder import Json

# The ratios, and what lies behind them.
Measured = tuple[dict[str, float], Json]


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    """The result and the processor's seconds. Every benchmark runs on one thread."""
    started = time.process_time()
    return work(), time.process_time() - started


def in_turn(contenders: Mapping[str, Callable[[], Any]], rounds: int) -> dict[str, float]:
    """Each one's median seconds, after a round that warms up."""
    times = [[timed(work)[1] for work in contenders.values()] for _ in range(rounds + 1)]
    return dict(zip(contenders, map(statistics.median, zip(*times[1:], strict=True)), strict=True))


def with_peak_bytes(work: Callable[..., Any], *arguments: Any) -> tuple[Any, int]:
    """The result of `work` in a fresh process, and that process's peak resident memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_in_process, work, *arguments).result()


def _in_process(work: Callable[..., Any], *arguments: Any) -> tuple[Any, int]:
    torch.set_num_threads(1)
    result = work(*arguments)
    # Linux only. The portable `ru_maxrss` is inherited from the parent.
    kilobytes = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return result, 1024 * int(kilobytes)
