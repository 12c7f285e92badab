"""Trials whose results are known, in a module that a worker can import."""

import os
from typing import Any

import torch
from pydantic import Field

from lesion import products
from lesion.errors import LesionError
from lesion.runs.compute import Compute
from lesion.runs.run import open_run
from lesion.runs.trials import Trial, Workspace
from lesion.value import Value

ONE, TWO = (Compute(workers=workers, device="cpu") for workers in (1, 2))


class Sum(Value):
    total: int
    terms: tuple[int, ...]
    process: int
    threads: int
    shares_products: bool


class Add(Trial[Sum]):
    term: int
    before: "Add | None" = None
    call: Any = Field(default=None, exclude=True)

    def run(self, workspace: Workspace) -> Sum:
        if self.call:
            self.call()
        terms = (*(workspace.result(self.before).terms if self.before else ()), self.term)
        (workspace.folder(self) / "term.txt").write_text(str(self.term))
        threads = torch.get_num_threads()
        where = {"process": os.getpid(), "shares_products": products._MAP.get() is not map}
        return Sum(total=sum(terms), terms=terms, threads=threads, **where)

    def rehearse(self, device):
        return None, 60.0 * self.term


FIRST = [Add(term=term) for term in (1, 2, 3)]
SECOND = [Add(term=10, before=trial) for trial in FIRST]


def plan(results):
    return [*FIRST, *(trial for trial in SECOND if trial.before in results)]


def finish(folder, plan=plan, compute=ONE, live=False, **options):
    with open_run(folder, {"job": "sums"}, compute, live=live) as run:
        return run.finish(plan, **options)


def refuse():
    raise LesionError("no such item")


def die():
    os._exit(1)
