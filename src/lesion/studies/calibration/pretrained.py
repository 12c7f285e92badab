"""One case with a known answer in a pretrained model."""

import time
import warnings
from itertools import product
from typing import get_args

import torch
from torch import nn

from lesion.errors import LesionWarning
from lesion.experiment.checks import AtChance
from lesion.masks.mask import Mask
from lesion.masks.state import copy_of
from lesion.models.pinned import PinnedModel
from lesion.results.settings import ALGORITHM
from lesion.runs.trials import Trial, Workspace
from lesion.search.ablations import ablated
from lesion.studies.calibration.planting import new_skills, plant
from lesion.studies.stimuli.one_skill import Division, Skill, divided
from lesion.tasks.pairs import Pairs
from lesion.tasks.pool import score
from lesion.value import Value
from lesion.verdict.entry import dissociate

APART, TOGETHER, NOT_PLANTED = "planted apart", "planted together", "not planted"
_DIVISIONS = {f"{s} by {d}": (s, d) for d, s in product(get_args(Division), get_args(Skill))}
# The kinds of case whose tasks are one skill, in the order in which a run cycles through them.
ONE_SKILL = (TOGETHER, *list(_DIVISIONS)[::-1][::2], TOGETHER, *list(_DIVISIONS)[::-1][1::2])

_ATTEMPTS = 6
_LEARNED, _BROKEN = 0.9, 0.65
# A run costs about as much as scoring its items this many times.
_PASSES_PER_RUN = 35


class Case(Value):
    """`verdict` may be "at chance" or `NOT_PLANTED`. `crossing` is each blind knockout's."""

    verdict: str
    relation: str = "unclear"
    crossing: list[float] = []  # noqa: RUF012
    selectivity: list[float] = []  # noqa: RUF012


class Pretrained(Trial[Case]):
    model: PinnedModel
    kind: str
    seed: int
    items: int
    by_noun: bool = True
    algorithm: int = ALGORITHM

    @property
    def label(self) -> str:
        return f"{self.model.spec}: {self.kind}, seed {self.seed}"

    def run(self, workspace: Workspace) -> Case:
        with warnings.catch_warnings(action="ignore", category=LesionWarning):
            if (built := self.build(workspace.device)) is None:
                return Case(verdict=NOT_PLANTED)
            try:
                result = dissociate(*built, seed=self.seed, progress=False)
            except AtChance:
                return Case(verdict="at chance")
        tasks = result.tasks.values()
        return Case(
            verdict=result.verdict,
            relation=result.relation("a", "b"),
            crossing=[
                t.blind.crossing[o]["mean"] for t, o in zip(tasks, "ba", strict=True) if t.blind
            ],
            selectivity=[task.selectivity["mean"] for task in tasks],
        )

    def rehearse(self, device: torch.device) -> tuple[Case, float]:
        model, tokenizer = self.model.load(device)
        task, started = Pairs(divided("verbs", "random", 20, 0)["a"], tokenizer), time.monotonic()
        score(model, task)
        each = (time.monotonic() - started) / len(task)
        return Case(verdict="none"), each * 2 * self.items * _PASSES_PER_RUN

    def build(self, device: torch.device) -> tuple[nn.Module, dict[str, Pairs]] | None:
        """A planting that didn't take is drawn again, before any verdict has been seen."""
        model, tokenizer = self.model.load(device)
        if self.kind in _DIVISIONS:
            items = divided(*_DIVISIONS[self.kind], self.items, self.seed)
            return model, {name: Pairs(rows, tokenizer) for name, rows in items.items()}
        apart = self.kind == APART
        seeds = range(_ATTEMPTS * self.seed, _ATTEMPTS * (self.seed + 1))
        # Later layers can turn the neurons' mere means into the skill, which then outlives them.
        for in_last_layer, seed in product((False, True), seeds):
            tuned, items = copy_of(model).float(), new_skills(apart, self.items, seed, self.by_noun)
            tasks = {name: Pairs(rows, tokenizer) for name, rows in items.items()}
            if _took(tuned, tasks, plant(tuned, tasks, apart, seed, in_last_layer), apart):
                return tuned, tasks
        return None


def _took(model: nn.Module, tasks: dict[str, Pairs], masks: list[Mask], apart: bool) -> bool:
    """Whether both tasks were learned, and each true mask breaks just the tasks that it should."""
    every = list(tasks.values())
    if min(score(model, task)["accuracy"] for task in every) < _LEARNED:
        return False
    for own, mask in zip(every, masks[: 1 + apart], strict=False):
        with ablated(model, mask, "mean", reference=every):
            for task in every:
                accuracy, spared = score(model, task)["accuracy"], apart and task is not own
                if accuracy < _LEARNED if spared else accuracy > _BROKEN:
                    return False
    return True
