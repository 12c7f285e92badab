"""Our own verdict on a base model's two subroutines."""

import warnings
from typing import ClassVar

import torch

from lesion.errors import LesionWarning
from lesion.experiment.checks import AtChance
from lesion.masks.mask import Mask
from lesion.results.settings import ALGORITHM, DEFAULT_SEARCH
from lesion.runs.trials import Trial, Workspace
from lesion.stats.bootstrap import Interval
from lesion.studies.networks.encoders import split_at
from lesion.studies.subroutines.masks import Network
from lesion.studies.subroutines.networks import seconds_per_stimulus
from lesion.studies.subroutines.stimuli import SUBROUTINES, family_of
from lesion.tasks.odd_one_out import OddOneOut, Rule
from lesion.value import Value
from lesion.verdict.entry import dissociate

# Independent groups of problems that a verdict needs.
MIN_GROUPS = 25


class Judged(Value):
    """`selectivity` is by subroutine. A model without the skills has no relation."""

    verdict: str
    reasons: list[str]
    relation: str | None = None
    selectivity: dict[str, Interval]


class Judge(Trial[Judged]):
    """`dissociate` on the two test sets, by neuron, from the block `start` on."""

    version: ClassVar[int] = ALGORITHM

    network: Network
    start: int
    steps: int

    @property
    def label(self) -> str:
        return f"{self.network.label}: verdict"

    def run(self, workspace: Workspace) -> Judged:
        model, data = self.network.load(workspace), self.network.data

        def problems(rule: Rule) -> OddOneOut:
            stimuli = data.stimuli("test", rule).load(workspace)["stimuli"]
            return data.problems(workspace, "test", rule, self.network.architecture.inputs(stimuli))

        first, second = SUBROUTINES[family_of(data.task)]
        searched = dict(split_at(model, self.start)[1].named_children())
        try:
            with warnings.catch_warnings(action="ignore", category=LesionWarning):
                result = dissociate(
                    model,
                    {first: problems("test-a"), second: problems("test-b")},
                    include=[s for s in Mask.full(model) if s.partition(".")[0] in searched],
                    search=DEFAULT_SEARCH.changed(steps=self.steps),
                    out=workspace.folder(self) / "run",
                    progress=False,
                )
        except AtChance as error:
            return Judged(verdict="no skill", reasons=[str(error)], selectivity={})
        return Judged(
            verdict=result.verdict,
            reasons=result.reasons,
            relation=result.relation(first, second),
            selectivity={name: task.selectivity for name, task in result.tasks.items()},
        )

    def rehearse(self, device: torch.device) -> tuple[Judged, float]:
        seen = 7 * (self.steps * 150 + 3 * self.network.data.sizes[2])
        each = seconds_per_stimulus(self.network.architecture, self.start, device)
        return Judged.model_construct(), seen * each
