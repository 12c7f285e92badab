"""The one loop that stores, resumes and spreads long work."""

import tempfile
import traceback
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import torch
from pydantic import ValidationError

from lesion.devices import choose_device
from lesion.errors import LesionError, LesionWarning
from lesion.progress import announce, meter
from lesion.runs.cluster import Cluster
from lesion.runs.compute import Compute
from lesion.runs.folder import Json, claimed, read_as, require_checksum, write_json
from lesion.runs.trials import ERROR, RECORD, Plan, Record, Results, Trial, Workspace
from lesion.runs.workers import Caller, Processes, Workers, count_workers, own_device


@contextmanager
def open_run(
    out: Path | None,
    identity: Json,
    compute: Compute,
    *,
    live: bool = False,
    bytes_per_worker: int = 0,
) -> Iterator["Run"]:
    """Hold a run folder, and the workers that fill it.

    Parameters
    ----------
    out
        The folder. Without one, a temporary folder lasts as long as the block.
    identity
        What the run is. A folder that holds another is refused.
    compute
        Where the trials run. One worker means this process.
    live
        The trials hold objects that can't leave this process, so they run here, with its threads.
    bytes_per_worker
        The memory that a worker needs. It limits the default number of workers.
    """
    if live and (compute.cluster or (compute.workers or 1) > 1):
        raise LesionError("workers and clusters need a model that they can load by name")
    if compute.cluster and out is None:
        raise LesionError("a cluster needs a run folder that its workers can reach")
    # The device of a cluster's workers needn't exist here.
    device = choose_device("cpu") if compute.cluster else own_device(compute.device)
    with ExitStack() as held:
        folder = out or Path(held.enter_context(tempfile.TemporaryDirectory()))
        workspace = Workspace(folder.resolve(), device)
        workers: Workers
        threads = compute.workers or torch.get_num_threads()
        if compute.cluster:
            workers = Cluster(compute.cluster, workspace.root, compute.device)
        elif live or (count := count_workers(compute, bytes_per_worker)) == 1:
            workers = Caller(workspace, None if live else threads)
        else:
            workers = Processes(count, threads, workspace.root, compute.device)
        held.callback(workers.close)
        held.enter_context(claimed(folder, identity))
        held.callback(workers.close)  # Before the folder is free, too: they write into it.
        yield Run(workspace, workers)


@dataclass
class Run:
    """An open run. `seconds` is the sum over its trials, those of earlier sittings included."""

    workspace: Workspace
    workers: Workers
    results: Results = field(default_factory=Results)
    failures: dict[Trial, str] = field(default_factory=dict)
    seconds: float = 0

    def finish(self, plan: Plan, label: str | None = None, keep_going: bool = False) -> Results:
        """Run what `plan` names and the folder doesn't hold yet, until it names nothing new.

        `label` names the progress bar; without one, nothing is shown. A trial's error is raised at
        once, or with `keep_going` is put into `failures` while the other trials go on.
        """
        for _ in self.follow(plan, label, keep_going):
            pass
        return self.results

    def follow(
        self, plan: Plan, label: str | None = None, keep_going: bool = False
    ) -> Iterator[Results]:
        """As `finish`, but yields the results so far whenever there may be more."""
        seen: set[Trial] = {*self.results, *self.failures}
        earlier, queue = len(seen), deque[Trial]()
        with meter(label) as show:
            while True:
                # A plan may be slow to ask, so it is asked only when a worker would be idle.
                while not queue and (new := [t for t in plan(self.results) if t not in seen]):
                    seen.update(new)
                    queue.extend(trial for trial in dict.fromkeys(new) if not self._resume(trial))
                show(len(self.results) + len(self.failures) - earlier, len(seen) - earlier)
                yield self.results
                if not (ended := self.workers.advance(queue)):
                    return
                for trial, outcome in ended:
                    if isinstance(outcome, Record):
                        self._store(trial, outcome)
                    elif keep_going:
                        self._note_failure(trial, outcome)
                    else:
                        raise outcome

    def _resume(self, trial: Trial) -> bool:
        """Whether the folder holds the trial's result, and its files as it left them."""
        folder = self.workspace.folder(trial)
        # Made here and not by a worker, since NFS would remember that we had found it missing.
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / RECORD).exists():
            return False
        try:
            record = read_as(Record, folder / RECORD)
            for name, expected in record.files.items():
                require_checksum(folder / name, expected)
            self._take(trial, record)
        except (LesionError, ValidationError) as error:
            cause = error if isinstance(error, LesionError) else f"{folder / RECORD} is damaged"
            warnings.warn(f"{cause}, so its trial runs again", LesionWarning, stacklevel=1)
            (folder / RECORD).unlink()
        return trial in self.results

    def _take(self, trial: Trial, record: Record) -> None:
        self.results[trial] = record.result_of(trial)
        self.seconds += record.seconds

    def _store(self, trial: Trial, record: Record) -> None:
        self._take(trial, record)
        write_json(self.workspace.folder(trial) / RECORD, dict(record))
        (self.workspace.folder(trial) / ERROR).unlink(missing_ok=True)

    def _note_failure(self, trial: Trial, error: Exception) -> None:
        self.failures[trial] = f"{type(error).__name__}: {error}"
        announce(f"{trial.label} failed ({self.failures[trial]})")
        details = {"traceback": traceback.format_exception(error)}
        write_json(self.workspace.folder(trial) / ERROR, details)
