"""Run trials on this machine: in the caller's process, or in one process for each core or GPU."""

import gc
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import traceback
from collections import deque
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, Protocol

import psutil
import torch

from lesion.devices import choose_device, needs_several_gpus
from lesion.errors import LesionError
from lesion.products import repeatable_on
from lesion.runs.compute import Compute
from lesion.runs.trials import Record, Trial, Workspace
from lesion.units.state import devices_of, weight_bytes

# What a worker is taken to need beside a model's weights.
BYTES_TO_WORK_IN = 1 << 30

Ended = list[tuple[Trial, Record | Exception]]


class Workers(Protocol):
    def advance(self, queue: deque[Trial]) -> Ended:
        """Start what there is room for, and wait for a trial to end. Empty if none is left."""

    def close(self) -> None:
        """Stop at once. A trial that is cut short resumes in the next run."""


def own_device(name: str, worker: int | None = None) -> torch.device:
    """Several local workers spread over the GPUs. One alone may spread its model over them."""
    device = choose_device(name)
    if device.type != "cuda" or device.index is not None or worker is None:
        return device
    return torch.device("cuda", worker % torch.cuda.device_count())


def settled(compute: Compute, weights: int, on_cpu: Callable[[], torch.nn.Module]) -> Compute:
    """With its workers counted once and for all, where that count decides the `home_device`.

    `weights` is the size of the model's files. Loaded, it may be larger, and then allow fewer.
    """
    if compute.cluster or choose_device(compute.device).type == "cpu":
        return compute
    alone = count_workers(compute, weights) == 1
    return compute.changed(workers=1 if alone else count_workers(compute, bytes_for(on_cpu())))


def home_device(compute: Compute, weights: int = 0) -> torch.device:
    """Where the caller loads a model before a run. It leaves a GPU to a worker that needs it.

    `weights` is the model's size in bytes.
    """
    alone = compute.cluster is None and count_workers(compute, weights) == 1
    return own_device(compute.device) if alone else torch.device("cpu")


def where_trials_run(compute: Compute, model: torch.nn.Module, live: bool = False) -> str:
    """For a run's record. The caller's own `model` may only have been loaded to be checked.

    `compute` is `settled`.
    """
    if compute.cluster:
        return f"{compute.device}, on a cluster"
    if live or compute.workers == 1:
        devices = devices_of(model)
    else:
        devices = [own_device(compute.device, worker) for worker in range(compute.workers or 1)]
    return ", ".join(dict.fromkeys(map(str, devices)))


def bytes_for(model: torch.nn.Module) -> int:
    """Roughly the memory of a worker that runs a model which the caller has loaded."""
    return bytes_beside(weight_bytes(model))


def bytes_beside(weights: int) -> int:
    """The same, for a model of so many bytes."""
    return BYTES_TO_WORK_IN + (0 if _can_fork() else weights)


def count_workers(compute: Compute, bytes_per_worker: int = 0) -> int:
    if compute.workers is not None:
        return compute.workers
    device = choose_device(compute.device)
    if device.type == "cpu":
        places = torch.get_num_threads()
    elif device == torch.device("cuda") and not needs_several_gpus(bytes_per_worker):
        places = torch.cuda.device_count()
    else:
        places = 1
    return max(1, min(places, _free_bytes() // max(1, bytes_per_worker)))


def _free_bytes() -> int:
    """A container or a Slurm job may have less than the machine, as its control group says."""
    free, groups = [psutil.virtual_memory().available], Path("/proc/self/cgroup")
    own = Path(groups.read_text().rpartition(":/")[2].strip() if groups.exists() else "")
    for limit in (Path("/sys/fs/cgroup", group, "memory.max") for group in (own, *own.parents)):
        if limit.exists() and (text := limit.read_text().strip()).isdigit():
            free.append(int(text) - psutil.Process().memory_info().rss)
    return min(free)


def attempt(trial: Trial, workspace: Workspace, threads: int = 1) -> Record | Exception:
    """In another process. An error's traceback wouldn't survive the way back, but a note does."""
    try:
        with repeatable_on(threads):
            return workspace.execute(trial)
    except Exception as error:
        error.add_note(f"In the worker:\n{''.join(traceback.format_tb(error.__traceback__))}")
        return error


def worker_died(trial: Trial) -> LesionError:
    return LesionError(f"a worker died during {trial.label}, perhaps for lack of memory")


@dataclass(frozen=True)
class Caller:
    """The caller's own process, on so many `threads`, or else on torch's own."""

    workspace: Workspace
    threads: int | None

    def advance(self, queue: deque[Trial]) -> Ended:
        if not queue:
            return []
        trial = queue.popleft()
        try:
            with repeatable_on(self.threads) if self.threads else nullcontext():
                return [(trial, self.workspace.execute(trial))]
        except Exception as error:
            return [(trial, error)]

    def close(self) -> None:
        pass


class Processes:
    """Processes that start when they are needed. One that dies takes only its own trial with it.

    Those that have a trial share so many `threads`.
    """

    def __init__(self, count: int, threads: int, root: Path, device: str) -> None:
        self._threads = threads
        self._workspaces = [Workspace(root, own_device(device, n)) for n in range(count)]
        self._started: dict[int, tuple[BaseProcess, Connection]] = {}
        self._busy: dict[int, Trial] = {}

    def advance(self, queue: deque[Trial]) -> Ended:
        at_once = min(len(self._workspaces), len(self._busy) + len(queue))
        for number in range(len(self._workspaces)):
            if queue and number not in self._busy:
                if number not in self._started or not self._started[number][0].is_alive():
                    self._started[number] = _start(self._workspaces[number])
                self._busy[number] = queue.popleft()
                order = self._busy[number], max(1, self._threads // at_once)
                with suppress(ConnectionError):  # It has died, as its pipe will show below.
                    self._started[number][1].send_bytes(pickle.dumps(order))
        if not self._busy:
            return []
        numbers: dict[Any, int] = {self._started[number][1]: number for number in self._busy}
        number = numbers[wait(numbers)[0]]
        trial = self._busy.pop(number)
        try:
            return [(trial, self._started[number][1].recv())]
        except (EOFError, ConnectionError):
            self._started.pop(number)[0].join()
            return [(trial, worker_died(trial))]

    def close(self) -> None:
        while self._started:
            process, pipe = self._started.popitem()[1]
            process.kill()
            process.join()
            pipe.close()


def _can_fork() -> bool:
    """A fork starts at once, and shares the weights that its parent has loaded. It is safe on one
    thread, as in a DataLoader, but not on macOS, nor once autograd has started a GPU's threads."""
    return sys.platform == "linux" and not torch.accelerator.is_available()


def _start(workspace: Workspace) -> tuple[BaseProcess, Connection]:
    context: Any = multiprocessing.get_context("fork" if _can_fork() else "spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs, workspace))
    process.start()
    theirs.close()
    return process, ours


def _serve(pipe: Connection, workspace: Workspace) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides what Ctrl-C does.
    # A fork has none of its parent's threads, and would wait for them for ever.
    torch.set_num_threads(1)
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    gc.freeze()  # Or the collector would touch, and so copy, all of the parent's objects.
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    while True:
        trial, threads = pipe.recv()
        pipe.send(attempt(trial, workspace, threads))


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
