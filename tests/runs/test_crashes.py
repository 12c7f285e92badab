"""`dissociate` survives its own death, a Dask worker's and the scheduler's.

Every process here is forked, which saves importing torch again and passes on what a test patches.
"""

import asyncio
import json
import logging
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from contextlib import closing
from functools import partial
from unittest.mock import Mock

import psutil
import pytest

from lesion.cli import main
from lesion.runs.cluster import Cluster
from lesion.runs.trials import Workspace

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork")


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_alive(process):
    try:
        return psutil.Process(process).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def command(saved, out, *flags):
    files = [saved / "model", saved / "one.csv", saved / "two.csv"]
    options = ["--out", out, "--steps", 3, "--mask-seeds", 2, "--device", "cpu", *flags]
    return ["dissociate", *map(str, [*files, *options])]


def outcome(folder):
    result = json.loads((folder / "result.json").read_text())
    del result["provenance"]
    masks = {path.name: path.read_bytes() for path in folder.glob("masks/*")}
    assert masks
    return result, masks


@pytest.fixture(scope="module")
def unbroken(saved, tmp_path_factory):
    main(command(saved, folder := tmp_path_factory.mktemp("unbroken"), "--workers", 1))
    return outcome(folder)


@pytest.fixture
def fork():
    """Start a function in a process, which ends with the test."""
    processes = []

    def start(function, *arguments):
        processes.append(
            multiprocessing.get_context("fork").Process(target=function, args=arguments)
        )
        processes[-1].start()
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.join()


@pytest.fixture
def once(monkeypatch, tmp_path):
    """Call something before the first trial of a kind, in whichever process gets it."""

    def patch(kind, call):
        def execute(workspace, trial, plain=Workspace.execute):
            if trial.key.startswith(kind):
                try:
                    (tmp_path / kind).mkdir()
                except FileExistsError:
                    pass
                else:
                    call()
            return plain(workspace, trial)

        monkeypatch.setattr(Workspace, "execute", execute)
        return tmp_path / kind

    return patch


def test_a_killed_run_takes_its_workers_along_and_resumes(
    saved, unbroken, tmp_path, fork, once, lesion_cli
):
    folder, hanging = tmp_path / "run", once("rank", lambda: time.sleep(600))
    process = fork(main, command(saved, folder, "--workers", 2))
    wait_until(lambda: hanging.exists() and len([*folder.glob("trials/rank*/trial.json")]) == 1)
    assert "in use" in lesion_cli(*command(saved, folder))[2]
    workers = [child.pid for child in psutil.Process(process.pid).children()]
    assert len(workers) == 2
    process.kill()
    wait_until(lambda: not any(map(is_alive, [process.pid, *workers])))

    kept = {path: path.stat().st_mtime_ns for path in folder.glob("trials/*/trial.json")}
    assert lesion_cli(*command(saved, folder, "--workers", 2))[0] == 0
    assert {path: path.stat().st_mtime_ns for path in kept} == kept
    assert outcome(folder) == unbroken


def serve(kind, scheduler_file):
    async def until_killed():
        options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
        async with kind(scheduler_file=str(scheduler_file), **options) as node:
            await node.finished()

    asyncio.run(until_killed())


def test_a_dask_cluster_loses_a_worker_and_then_its_scheduler(
    saved, unbroken, tmp_path, fork, once, lesion_cli, caplog, monkeypatch
):
    distributed = pytest.importorskip("distributed")
    folder, file = tmp_path / "run", tmp_path / "scheduler.json"
    scheduler = fork(serve, partial(distributed.Scheduler, port=0), file)
    once("rank", lambda: os.kill(os.getpid(), signal.SIGKILL))
    once("score", lambda: os.kill(scheduler.pid, signal.SIGKILL))
    wait_until(lambda: file.exists() and file.read_text().strip().endswith("}"))
    workers = [fork(serve, partial(distributed.Worker, nthreads=1), file) for _ in range(2)]

    monkeypatch.setattr(logging.getLogger("distributed"), "propagate", True)
    address = json.loads(file.read_text())["address"]
    status, _, error = lesion_cli(*command(saved, folder, "--cluster", address))
    assert (status, [record for record in caplog.records if record.exc_info]) == (2, [])
    assert error.splitlines()[-1].startswith("error: lost the Dask scheduler")
    assert -signal.SIGKILL in [worker.exitcode for worker in workers]
    assert len([*folder.glob("trials/rank*/trial.json")]) == 2

    assert lesion_cli(*command(saved, folder, "--workers", 1))[0] == 0
    assert outcome(folder) == unbroken


@pytest.mark.parametrize("part", ["client", "batched", "core", "comm.tcp"])
def test_dask_logs_nothing_during_a_run_and_as_ever_after_it(part, tmp_path, caplog, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(distributed, "Client", Mock())
    monkeypatch.setattr(distributed, "as_completed", Mock())
    monkeypatch.setattr(logging.getLogger("distributed"), "propagate", True)
    logger = logging.getLogger(f"distributed.{part}")
    with closing(Cluster("tcp://scheduler", tmp_path, "cpu")):
        logger.error("during")
    logger.error("after")
    assert set(caplog.messages) == {"after"}


INTERRUPTED_IMPORT = """
import signal
try:
    signal.raise_signal(signal.SIGINT)
except BaseException as error:
    raise ImportError("as a compiled module reports it") from error
"""


def test_ctrl_c_during_an_import_gives_one_line(tmp_path):
    (tmp_path / "cyclopts.py").write_text(INTERRUPTED_IMPORT)
    command = [sys.executable, "-m", "lesion", "--help"]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ended.returncode == 130
    assert ended.stderr == "Stopped. Run the same command again to resume.\n"
