"""The two ways in: find masks and judge them, or judge masks that you already have."""

from collections.abc import Mapping
from pathlib import Path

from torch import nn

from lesion.dissociation.collateral import General
from lesion.dissociation.job import Job
from lesion.dissociation.stages import run_job
from lesion.masks.locate import NamedSites, Patterns
from lesion.masks.mask import Mask
from lesion.masks.sites import unwrap
from lesion.masks.unit import Unit
from lesion.results.settings import DEFAULT_SEARCH, ObjectiveName, Search, Settings, StandIn
from lesion.results.verdict import Result
from lesion.tasks.protocol import Task


def dissociate(
    model: nn.Module,
    tasks: Mapping[str, Task],
    *,
    unit: Unit = "neuron",
    ablation: StandIn = "mean",
    seed: int = 0,
    objective: ObjectiveName = "knockout",
    size: int | float | None = None,
    include: Patterns | None = None,
    sites: NamedSites | None = None,
    mask_seeds: int = 3,
    search: Search | None = None,
    transfer: Mapping[str, Task] | None = None,
    general: General | None = None,
    out: str | Path | None = None,
    progress: bool = True,
) -> Result:
    """Find the part of `model` that each task needs, remove it, and tell how the tasks relate.

    Parameters
    ----------
    model
        Any module. It runs where it is, in this process, and is left as it was.
    tasks
        From 2 to 16 tasks, by name.
    unit
        What a mask removes: "neuron", "head", "expert" or "weight".
    ablation
        A removed unit takes its "mean", or "zero". Weights and experts are always zeroed.
    seed
        Decides which items each search sees, and the searches.
    objective
        "knockout" looks for a part without which the task fails and the others don't; "keep" for
        one that does the task alone.
    size
        Units in each knockout, as a count or a share below 1. By default the search chooses.
    include, sites
        Where to search, as in `Mask.full`.
    mask_seeds
        Searches for each task. Each holds out a third of the items, on which it is tested.
    search
        How units are ranked. By default by their effects, with gates where those don't suffice.
    transfer
        For some tasks, other items of the same skill, on which their knockouts are scored too.
    general
        Text or images on which to measure what else the knockouts cost.
    out
        A folder for the result and its report. Calling again resumes the run.
    progress
        Whether to show it.

    Returns
    -------
    A `Result`, with the `verdict`, each pair's `relation`, the `masks` and their `units`.

    Examples
    --------
    >>> tasks = {name: Pairs.read(f"{name}.csv", tokenizer) for name in names}  # doctest: +SKIP
    >>> dissociate(model, tasks).relation("verbs", "nouns")  # doctest: +SKIP
    'separate'
    """
    settings = Settings(
        unit=unit,
        ablation=ablation,
        objective=objective,
        size=size,
        seed=seed,
        mask_seeds=mask_seeds,
        search=search or DEFAULT_SEARCH,
    )
    job = Job(unwrap(model), tasks, settings, None, include, sites, transfer or {}, general)
    return run_job(job, _folder(out), progress=progress)


def evaluate(
    model: nn.Module,
    tasks: Mapping[str, Task],
    masks: Mapping[str, Mask],
    *,
    ablation: StandIn = "mean",
    seed: int = 0,
    transfer: Mapping[str, Task] | None = None,
    general: General | None = None,
    out: str | Path | None = None,
    progress: bool = True,
) -> Result:
    """Judge masks from anywhere, with the intervals and controls of `dissociate`, and no search.

    Every item is a test item, so use items that played no part in finding the masks.

    Parameters
    ----------
    masks
        For one task or more, by its name, the mask that is meant to knock it out.
    ablation
        A removed unit takes its "mean", which a mask may carry itself, or "zero".
    model, tasks, seed, transfer, general, out, progress
        As in `dissociate`.

    Returns
    -------
    A `Result`. Its `tasks` has those with a mask, and a relation needs masks for both tasks.

    Examples
    --------
    >>> circuit = Mask.without(model, ["L9.H9", "L10.H0"])  # doctest: +SKIP
    >>> evaluate(model, tasks, {"ioi": circuit}).tasks["ioi"].selectivity  # doctest: +SKIP
    """
    settings = Settings(ablation=ablation, seed=seed)
    job = Job(unwrap(model), tasks, settings, masks, transfer=transfer or {}, general=general)
    return run_job(job, _folder(out), progress=progress)


def _folder(out: str | Path | None) -> Path | None:
    return None if out is None else Path(out).expanduser()
