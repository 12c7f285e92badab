"""The engine, on trials whose results are known."""

import json
import os
import sys
import threading
import warnings

import pytest
import tiny
import torch
from sums import FIRST, ONE, SECOND, TWO, Add, die, finish, plan, refuse

from lesion import LesionError, LesionWarning, Search
from lesion.cache import keep_last
from lesion.runs.compute import Compute
from lesion.runs.rehearsal import estimate
from lesion.runs.run import open_run
from lesion.runs.workers import count_workers


@pytest.fixture
def two_threads():
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(1)


@pytest.mark.parametrize(
    ("compute", "live", "processes", "threads"),
    [(ONE, False, 0, 1), (TWO, False, 2, 1), (Compute(device="cpu"), True, 0, 2)],
)
def test_results_are_typed_wherever_trials_run(two_threads, compute, live, processes, threads):
    results = finish(None, plan, compute, live)
    assert [results[trial].terms for trial in SECOND] == [(1, 10), (2, 10), (3, 10)]
    assert len({results[trial].process for trial in results} - {os.getpid()}) == processes
    assert {results[trial].threads for trial in results} == {threads}
    assert results.get(Add(term=4)) is None
    assert torch.get_num_threads() == 2


def test_a_trial_that_is_alone_gets_the_threads_of_idle_workers():
    for compute, count, shares in ((TWO, 1, True), (TWO, 2, False), (ONE, 1, False)):
        results = finish(None, lambda _, count=count: FIRST[:count], compute)
        assert {results[trial].shares_products for trial in results} == {shares}


def test_a_worker_that_cant_be_forked_is_spawned(monkeypatch):
    monkeypatch.setattr("lesion.runs.workers._can_fork", lambda: False)
    results = finish(None, lambda done: [FIRST[0], *SECOND[: len(done) > 0]], TWO)
    assert results[SECOND[0]].total == 11
    assert results[SECOND[0]].process == results[FIRST[0]].process != os.getpid()


def test_an_excluded_field_is_no_part_of_a_trial():
    carrying = Add(term=1, call=threading.Lock())
    assert (carrying.key, hash(carrying), carrying) == (FIRST[0].key, hash(FIRST[0]), FIRST[0])
    assert carrying.changed(term=2).call is carrying.call
    assert carrying.changed(term=2) == carrying.model_copy(update={"term": 2}) == FIRST[1]


@pytest.mark.parametrize("fields", [{"steps": -5}, {"stpes": 3}])
def test_a_changed_value_is_checked(fields):
    with pytest.raises(LesionError, match=next(iter(fields))):
        Search().changed(**fields)


@pytest.mark.parametrize("compute", [ONE, TWO])
def test_a_trials_own_error_is_raised(compute):
    with pytest.raises(LesionError, match="no such item"):
        finish(None, lambda _: [*FIRST, Add(term=4, call=refuse)], compute)


def test_a_trial_that_fails_or_kills_its_worker_is_alone_in_being_retried(tmp_path):
    trials = [Add(term=4, call=die), Add(term=5, call=die), Add(term=6, call=refuse), *FIRST]
    with open_run(tmp_path, {"job": "sums"}, TWO) as run:
        assert set(run.finish(lambda _: trials, keep_going=True)) == set(FIRST)
    assert ["a worker died" in run.failures[trial] for trial in trials[:3]] == [True, True, False]
    assert "in refuse" in (run.workspace.folder(trials[2]) / "error.json").read_text()

    results = finish(tmp_path, lambda _: [trial.changed(call=None) for trial in trials])
    assert {trial.term for trial in results if results[trial].process == os.getpid()} == {4, 5, 6}
    assert not list(tmp_path.rglob("error.json"))


def test_a_live_trial_warns_its_caller_and_stays_in_its_process():
    trial = Add(term=1, call=lambda: warnings.warn("few items", LesionWarning, stacklevel=1))
    with pytest.warns(LesionWarning, match="few items"):
        finish(None, lambda _: [trial], live=True)
    with pytest.raises(LesionError, match="load by name"):
        finish(None, lambda _: [trial], TWO, live=True)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("term.txt", "2"),
        ("term.txt", None),
        ("trial.json", '{"result": {"to'),
        ("trial.json", json.dumps({"settings": {}, "result": {"total": 1}, "seconds": 1})),
    ],
)
def test_a_damaged_file_is_named_and_made_again(tmp_path, name, content):
    finish(tmp_path)
    path, ran = tmp_path / "trials" / FIRST[0].key / name, []
    path.unlink() if content is None else path.write_text(content)
    counted = [trial.changed(call=lambda term=trial.term: ran.append(term)) for trial in FIRST]
    with pytest.warns(LesionWarning, match=f"{FIRST[0].key}/{name}"):
        assert finish(tmp_path, lambda _: counted)[FIRST[0]].total == 1
    assert (ran, path.with_name("term.txt").read_text()) == ([1], "1")


def test_a_plan_is_asked_only_when_the_queue_is_empty():
    asked = []
    finish(None, lambda results: asked.append(len(results)) or FIRST)
    assert asked == [0, 3]


@keep_last
def loaded(name):
    return os.getpid(), torch.ones(512, 512), tiny.tokenizer()


def use_threads(parent):
    loader, square, tokenizer = loaded("model")
    assert loader == parent
    square = square.clone().requires_grad_()
    (square @ square).exp().sum().backward()
    tokenizer(["w1 w2"] * 200)


def use_the_parents_model():
    use_threads(os.getppid())


@pytest.mark.skipif(os.name != "posix" or torch.accelerator.is_available(), reason="no fork")
def test_workers_inherit_what_the_parent_loaded_and_not_its_threads(two_threads, monkeypatch):
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "true")
    use_threads(os.getpid())
    trials = [trial.changed(call=use_the_parents_model) for trial in FIRST]
    assert len(finish(None, lambda _: trials, TWO)) == 3


def test_memory_limits_the_default_number_of_workers(two_threads):
    cpu = Compute(device="cpu")
    assert [count_workers(cpu, 1 << 10), count_workers(cpu, 1 << 50)] == [2, 1]
    assert count_workers(TWO, 1 << 50) == 2


def test_a_dry_run_follows_the_plan():
    assert str(estimate(plan, TWO)) == "About 6 trials: 6 Add.\nRoughly 18 min on cpu, 2 at a time."


@pytest.mark.parametrize("label", ["sums", None])
@pytest.mark.parametrize("notebook", [False, True])
def test_progress_is_a_bar_in_a_notebook_and_lines_in_a_log(monkeypatch, capsys, label, notebook):
    monkeypatch.setattr("lesion.progress.SECONDS_BETWEEN_LINES", -1)
    if notebook:
        monkeypatch.setitem(sys.modules, "ipykernel", None)
    finish(None, label=label)
    shown = capsys.readouterr().err
    if label is None:
        assert shown == ""
    else:
        assert ("\rsums" if notebook else "  sums: 6/6\n") in shown
