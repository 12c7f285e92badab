"""The way in."""

from collections.abc import Mapping
from pathlib import Path

from torch import nn

from lesion.dissociation.map.job import MapJob
from lesion.dissociation.map.stages import run_map
from lesion.masks.locate import NamedSites, Patterns
from lesion.masks.sites import unwrap
from lesion.results.settings import DEFAULT_ITEMS, MapSettings, MapUnit, StandIn
from lesion.results.skill_map import SkillMap
from lesion.tasks.protocol import Task


def skill_map(
    model: nn.Module,
    tasks: Mapping[str, Task],
    *,
    unit: MapUnit = "neuron",
    ablation: StandIn = "mean",
    items: int = DEFAULT_ITEMS,
    seed: int = 0,
    include: Patterns | None = None,
    sites: NamedSites | None = None,
    out: str | Path | None = None,
    progress: bool = True,
) -> SkillMap:
    """Knock out each of many skills, see which others go with it, and sort them into groups.

    Parameters
    ----------
    model
        Any module. It runs where it is, in this process, and is left as it was.
    tasks
        From 2 to 500 tasks, by name. Those that the model can't do are set aside.
    unit
        What a knockout removes: "neuron", "head" or "expert".
    ablation
        A removed unit takes its "mean" on the task that is being tested, or "zero".
    items
        The most items to use of a task. Half find its knockout, and half test the knockouts.
    seed
        Decides which half an item falls into, and the searches.
    include, sites
        Where to search, as in `Mask.full`.
    out
        A folder for the map and its report. Calling again resumes it, with more tasks too.
    progress
        Whether to show it.

    Returns
    -------
    A `SkillMap`, with the `groups`, the `damage` of each knockout to each skill, and the `masks`.

    Examples
    --------
    >>> tasks = read_tasks("benchmark.csv", model, tokenizer, task_column="skill")  # doctest: +SKIP
    >>> skill_map(model, tasks, out="runs/map").groups  # doctest: +SKIP
    [['is-are', 'was-were'], ['this-these', 'one-two']]
    """
    settings = MapSettings(unit=unit, ablation=ablation, items=items, seed=seed)
    job = MapJob(unwrap(model), tasks, settings, include, sites)
    return run_map(job, None if out is None else Path(out).expanduser(), progress=progress)
