"""Run trials on a Dask cluster."""

import logging
import threading
from collections import deque
from concurrent.futures import CancelledError
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from lesion.errors import LesionError
from lesion.runs.trials import Record, Trial, Workspace
from lesion.runs.workers import Ended, attempt, own_device, worker_died


class Cluster:
    """The scheduler gives the trial of a worker that dies to another."""

    def __init__(self, address: str, root: Path, device: str) -> None:
        try:
            import distributed
        except ImportError as error:
            raise LesionError(
                "--cluster needs Dask: install lesion with its [cluster] extra"
            ) from error
        with ExitStack() as held:
            _hush_dask(held)
            try:
                self._client = distributed.Client(address, set_as_default=False)
            except (OSError, ValueError) as error:
                raise LesionError(f"can't reach a Dask scheduler at {address}: {error}") from error
            held.callback(self._client.close)
            self._held = held.pop_all()
        self._dask, self._address, self._where = distributed, address, (root, device)
        self._running: dict[Any, Trial] = {}
        self._ended = distributed.as_completed(loop=self._client.loop)

    def advance(self, queue: deque[Trial]) -> Ended:
        try:
            while queue:
                trial = queue.popleft()
                future = self._client.submit(_attempt, trial, *self._where, pure=False)
                self._running[future] = trial
                self._ended.add(future)
            return [self._collect(f) for f in self._ended.next_batch()] if self._running else []
        except (CancelledError, OSError, self._dask.client.ClosedClientError) as error:
            raise LesionError(
                f"lost the Dask scheduler at {self._address}. Run the same command again to resume"
            ) from error

    def _collect(self, future: Any) -> tuple[Trial, Record | Exception]:
        trial = self._running.pop(future)
        try:
            return trial, future.result()
        except self._dask.KilledWorker:
            return trial, worker_died(trial)

    def close(self) -> None:
        self._held.close()


def _hush_dask(held: ExitStack) -> None:
    """Any part of Dask may log a traceback for a lost scheduler, where one line will do."""
    # Dask gives its client a level of its own; the parts that the client calls take the package's.
    for logger in map(logging.getLogger, ("distributed", "distributed.client")):
        held.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)


# Trials seed torch's global generator to build a network, so a worker's threads must take turns.
_ONE_AT_A_TIME = threading.Lock()


def _attempt(trial: Trial, root: Path, device: str) -> Record | Exception:
    if not (root / "run.json").exists():
        raise LesionError(f"a worker can't see {root}; the run folder must be on a shared disk")
    with _ONE_AT_A_TIME:
        return attempt(trial, Workspace(root, own_device(device)))
