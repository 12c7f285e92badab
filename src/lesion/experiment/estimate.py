"""A dry run: how many trials a request takes, how long, and how much memory."""

import os
import time
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch

from lesion.devices import usual_room
from lesion.experiment.checks import Checked
from lesion.experiment.procedure import PROCEDURE
from lesion.experiment.request import Model, Read
from lesion.experiment.survey import stretches_of
from lesion.items.rows import Item, Labelled
from lesion.models.hub import ModelSpec
from lesion.products import linear, repeatable_on
from lesion.results.settings import Settings
from lesion.runs.compute import Compute
from lesion.runs.rehearsal import Estimate
from lesion.runs.workers import bytes_beside, count_workers, own_device
from lesion.units.state import device_of, frozen, weight_bytes

if TYPE_CHECKING:
    from lesion.models.shape import Shape

_TIMED_ITEMS, _TIMED_TASKS = 16, 4
# In forward passes over one item: its twin, and the item forward and back in a small batch.
_PASSES_TO_RANK = 4
# The sizes of a usual curve, and a survey's passes for the twins and the means, in stretches.
_SIZES, _STRETCHES_TO_SURVEY = 6, 5
_CHARACTERS_PER_TOKEN, _TOKENS_WITHOUT_TEXT = 4, 200
# What Python and the libraries hold; and a skill's effects, rankings and means for each unit.
_LIBRARY_BYTES, _BYTES_PER_UNIT = 560 << 20, 100


class Plan(NamedTuple):
    """A question scores so many `stretches` of each task, and more `for_each_other` task."""

    stretches: float
    for_each_other: float


class _Work(NamedTuple):
    """Each task's number of `items`, the `seconds` for one of them, and the model's size."""

    items: Sequence[int]
    seconds: float
    weights: int
    units: int
    device: torch.device


def estimate(checked: Checked, plan: Plan) -> Estimate:
    """From the time that a few items take."""
    request, tasks = checked.request, list(checked.skills.values())
    model, timed = request.model, tasks[:: -(-len(tasks) // _TIMED_TASKS)]
    with frozen(model), repeatable_on(threads=1):
        started = time.monotonic()
        for skill in timed:
            skill.score(model, skill.rows[:_TIMED_ITEMS])
        each = (time.monotonic() - started) / (_TIMED_ITEMS * len(timed))
    items = [len(skill.rows) for skill in tasks]
    work = _Work(items, each, weight_bytes(model), checked.layout.size, device_of(model))
    compute = Compute(workers=1) if request.live else request.place.compute
    return _estimate(work, plan, checked.settings, compute)


def not_downloaded(model: Model, revision: str | None) -> "Shape | None":
    """The shape of a hub model whose weights aren't here yet."""
    if not isinstance(model, str | os.PathLike):
        return None
    from lesion.models.shape import shape_before_download  # Only a name needs transformers.

    return shape_before_download(ModelSpec(os.fspath(model), revision))


def from_config(
    shape: "Shape", tasks: Mapping[str, Any], plan: Plan, settings: Settings, compute: Compute
) -> Estimate:
    """From the model's size and the items' lengths."""
    rows = [task.rows if isinstance(task, Read) else [None] * len(task) for task in tasks.values()]
    tokens = fmean(_tokens(row) for own in rows for row in own[:_TIMED_ITEMS])
    device = own_device(compute.device)
    seconds = tokens * shape.multiplied * _seconds_to_multiply(device)
    work = _Work(list(map(len, rows)), seconds, shape.weights, shape.units, device)
    return _estimate(work, plan, settings, compute).changed(checked=False)


def _estimate(work: _Work, plan: Plan, settings: Settings, compute: Compute) -> Estimate:
    tasks, search, passes = len(work.items), settings.search, 0.0
    cells = plan.stretches + plan.for_each_other * (tasks - 1)
    learned = search.steps * search.batch_size if search.method != "auto" else 0
    for items in work.items:
        ranked = min(items, PROCEDURE.ranked_items) + learned * settings.mask_seeds / 2
        scored = (cells + _SIZES + _STRETCHES_TO_SURVEY) * len(stretches_of(np.arange(items))[0])
        passes += min(items, PROCEDURE.most_items) + _PASSES_TO_RANK * ranked + scored
    workers = count_workers(compute, bytes_beside(work.weights))
    peak = work.weights + usual_room(work.weights)
    if work.device.type == "cpu":
        peak += _LIBRARY_BYTES + _BYTES_PER_UNIT * work.units * tasks
        peak += workers * bytes_beside(work.weights) if workers > 1 else 0
    return Estimate(
        trials={"surveys": tasks, "rankings": tasks, "cells": round(cells * tasks)},
        seconds=work.seconds * passes,
        peak_bytes=peak,
        device=work.device.type,
        workers=workers,
    )


def _tokens(row: Any) -> float:
    if isinstance(row, Item):  # A prompt that its answers share is read once.
        return sum(map(len, {*row.prompts, *row.answers})) / _CHARACTERS_PER_TOKEN
    if isinstance(row, Labelled) and not row.is_image:
        return sum(map(len, row.texts)) / _CHARACTERS_PER_TOKEN
    return _TOKENS_WITHOUT_TEXT


def _seconds_to_multiply(device: torch.device) -> float:
    """For one token and one weight."""
    tokens, weights = (torch.ones(rows, 2048, device=device) for rows in (512, 2048))
    with repeatable_on(threads=1):
        for _ in range(2):  # The first product warms up.
            started = time.monotonic()
            linear(tokens, weights)[0, 0].item()
    return (time.monotonic() - started) / (len(tokens) * weights.numel())
