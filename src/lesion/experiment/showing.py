"""Items beside the twins that a run would give them."""

from collections.abc import Iterator
from typing import Any

from torch import nn

from lesion.experiment.skill import Dealing, Skill
from lesion.results.settings import Settings
from lesion.scoring.twins import TextTwins, Twins


def shown_with_twins(model: nn.Module, task: Any, count: int) -> Iterator[str]:
    """The first items as `model` reads them. Their twins are those of the default seed."""
    usual = Settings()
    skill = Skill(model, "items", task, Dealing(folds=usual.mask_seeds, seed=usual.seed))
    endings: Any = skill.by_endings and skill.by_endings.tasks[0]
    twins = skill.twins_also_for(rows := range(min(count, len(task))))
    for row in rows:
        yield f"{task.show(model, row)}\n  twin   {_twin(model, twins, task, row)}"
        if endings and endings.items[row].has_two_prompts:
            yield "  Where such twins don't turn the answers, these two are each other's:"
            yield endings.show(model, row).partition("\n")[2]


def _twin(model: nn.Module, twins: Twins | None, task: Any, row: int) -> str:
    if twins is None or not twins.has_twin(model, row):
        return "none"
    if isinstance(twins, TextTwins):
        return next(twins.twins.as_read(model, row))
    return task.show(model, int(twins.donors[row])).partition("\n")[0]
