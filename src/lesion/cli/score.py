"""`lesion score`."""

import json
import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter, validators

from lesion.cli.item_flags import AS_THEY_ARE, ItemFlags, Revision
from lesion.cli.options import Device
from lesion.models.hub import ModelSpec


def score(
    model: str,
    file: Path,
    /,
    *,
    mask: Path | None = None,
    show: Annotated[int, Parameter(validator=validators.Number(gte=0))] = 0,
    as_json: Annotated[bool, Parameter(name="--json")] = False,
    revision: Revision = None,
    reading: ItemFlags = AS_THEY_ARE,
    device: Device = "auto",
) -> None:
    """Score items, with or without a knockout.

    Parameters
    ----------
    model
        A hub name or a folder.
    file
        A file of items, or a folder with a folder of images for each class.
    mask
        A saved mask, such as RUN/masks/TASK.safetensors; or a list of units such as L9.H9, which
        take their means on the task.
    show
        First print so many items of each task as the model reads them, each with its twin.
    as_json
        Print the accuracy and every row's margin as JSON.
    """
    from lesion.items.files import ItemFile

    options = reading.options()
    rows = (source := ItemFile(path=file, options=options)).read()
    options.require_names([source.stem], rows)

    import lesion
    from lesion.experiment.showing import shown_with_twins
    from lesion.scoring.tasks import make_task
    from lesion.units.mask import mask_from_file

    network, processor = ModelSpec(model, revision).load(device)
    tasks: dict[str, Any] = {
        name: make_task(own, options, network, processor) for name, own in rows.items()
    }
    for task in tasks.values() if show else ():
        for text in shown_with_twins(network, task, show):
            print(text, file=sys.stderr if as_json else sys.stdout)
    knockout, scores = mask and mask_from_file(mask, network), {}
    for name, task in tasks.items():
        with _applied(network, knockout, task, saved=str(mask).lower().endswith(".safetensors")):
            scores[name] = lesion.score(network, task)

    named = options.names_tasks
    if as_json:
        print(json.dumps({"tasks": scores} if named else next(iter(scores.values()))))
        return
    for name, own in scores.items():
        line = f"accuracy {own['accuracy']:.3f} on {len(own['margins']):,} items"
        print(f"{name}: {line}" if named else line)


def _applied(network: Any, mask: Any, task: Any, saved: bool) -> AbstractContextManager[Any]:
    from lesion import ablated, masked

    if mask is None:
        return nullcontext()
    if saved or all(site.side == "weight" for site in mask.layout.sites):
        return masked(network, mask)
    return ablated(network, mask, "mean", reference=task)
