"""`lesion compose`."""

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


def compose(
    model: str,
    composite: Path,
    /,
    *,
    part: list[Path],
    out: Path | None = None,
    revision: Revision = None,
    units: UnitFlags = USUAL_UNITS,
    search: SearchFlags = USUAL_SEARCH,
    reading: ItemFlags = AS_THEY_ARE,
    where: Where = HERE,
) -> None:
    """Tell which simpler skills a composite one is built from.

    Parameters
    ----------
    model
        A hub name or a folder.
    composite
        The composite's items. A column bad_PART may give the answer with only that part wrong.
    part
        The items of one part, which takes the file's name. Repeat it for each.
    out
        The run folder. Running again resumes it.
    """
    keywords = run_keywords(out, reading, where) | units.keywords() | search.keywords()
    show(lesion.compose(model, composite, part, revision=revision, **keywords), out, where)
