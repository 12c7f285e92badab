"""`lesion dissociate`."""

from pathlib import Path

import lesion
from lesion.cli.item_flags import AS_THEY_ARE, ItemFlags, Revision
from lesion.cli.options import HERE, Where
from lesion.cli.run_flags import (
    USUAL_SEARCH,
    USUAL_UNITS,
    SearchFlags,
    UnitFlags,
    run_keywords,
    show,
)
from lesion.errors import LesionError


def dissociate(
    model: str,
    files: list[Path],
    /,
    *,
    out: Path | None = None,
    mask: list[str] | None = None,
    transfer: list[str] | None = None,
    general: Path | None = None,
    revision: Revision = None,
    units: UnitFlags = USUAL_UNITS,
    search: SearchFlags = USUAL_SEARCH,
    reading: ItemFlags = AS_THEY_ARE,
    where: Where = HERE,
) -> None:
    """Remove each task's part, and tell how the tasks relate.

    Parameters
    ----------
    model
        A hub name or a folder.
    files
        The items: a file for each of two or more tasks.
    out
        The run folder. Running again resumes it.
    mask
        TASK=FILE: measure this mask, and search for none. The file is a saved mask, which repeats
        its ablation, or lists units such as L9.H9. May be repeated.
    transfer
        TASK=FILE: other items of the same skill, on which its knockout is scored too.
    general
        A text file, one passage a line, on which to measure what else the knockouts cost.
    """
    keywords = run_keywords(out, reading, where) | units.keywords()
    keywords |= {
        "revision": revision,
        "transfer": _by_task("--transfer", transfer),
        "general": general,
    }
    if not mask:
        keywords |= search.keywords()
        return show(lesion.dissociate(model, files, **keywords), out, where)
    if search != USUAL_SEARCH or units.include:
        raise LesionError("--mask replaces the search, so it goes with no option of a search")
    keywords.pop("unit", None)  # It only tells what --site names.
    show(lesion.evaluate(model, files, _by_task("--mask", mask), **keywords), out, where)


def _by_task(flag: str, given: list[str] | None) -> dict[str, Path]:
    files = {}
    for text in given or ():
        # A task's name, or a path, may hold an equals sign too.
        cuts = [
            (text[:at], Path(text[at + 1 :]).expanduser()) for at, c in enumerate(text) if c == "="
        ]
        if not cuts:
            raise LesionError(f"{flag} takes TASK=FILE, not {text!r}")
        name, path = next((cut for cut in cuts if cut[1].exists()), cuts[0])
        if name in files:
            raise LesionError(f"{flag} is given twice for {name!r}")
        if not path.exists():
            raise LesionError(f"{path}: no such file")
        files[name] = path
    return files
