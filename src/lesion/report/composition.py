"""The report of a composition."""

from typing import Any

import numpy as np

from lesion.errors import listed
from lesion.report import sections
from lesion.report.canvas import COLOURS, PAGE, Drawing, panels, wrapped
from lesion.report.page import Page, Section, Table
from lesion.report.sections import tabled
from lesion.report.words import by_kind, counted, noun, paragraphs
from lesion.results.composition import Composition
from lesion.results.composition_records import Part

_BLUE, _ORANGE, _GREEN, *_, _GREY = COLOURS
# The colour and the line of a link.
_LINKS = {"used": (_BLUE, "-"), "unclear": (_ORANGE, "--"), "unused": (_GREY, ":")}


def page(found: Composition) -> Page:
    points = {name: own for name, own in found.points.items() if own}
    shown = [
        Section("", figures=[picture(found)]),
        _parts(found),
        Section("Needed, and enough", sections.CURVES, [sections.curves(found, points, {})])
        if points
        else None,
        _own_errors(found),
        sections.items_seen(found),
        tabled("The leading units", sections.EFFECTS, sections.leading_units(found)),
        sections.curve_table(points),
    ]
    sizes = listed([f"{part.size:,} for {name}" for name, part in found.parts.items()])
    done = f"The composite was {found.composite}, and the parts had these sizes: {sizes}."
    return sections.page_of(found, "composition", shown, done)


def as_text(found: Composition) -> str:
    lines = [found.sentence, *(f"- {part.sentence}" for part in found.parts.values())]
    rows = [
        [name, part.use, part.size, part.own_loss["mean"], part.loss, part.random]
        for name, part in found.parts.items()
    ]
    columns = ["part", "use", "units", "own loss", "composite's loss [95%]", "random"]
    return paragraphs(lines, Table(columns, rows), _explained(found))


def picture(found: Composition) -> Drawing:
    """The parts on the left, and the composite on the right. A link's width is its strength."""
    unit = noun(found.settings.unit)
    links: list[tuple[str, str, float]] = [
        (f"{wrapped(name, 28)}\n{_size(part, unit)}", part.use, part.loss["mean"])
        for name, part in found.parts.items()
    ]
    if found.explained:
        links.append((f"{unit}s of its own", "", found.explained.own_units["mean"]))
    middle = (len(links) - 1) / 2
    with panels(1, 0.45 + 0.5 * len(links), name="composition", width=0.8 * PAGE) as drawn:
        (axes,) = drawn.axes
        axes.set(xlim=(0, 1), ylim=(len(links) - 0.5, -0.5), xticks=[], yticks=[])
        axes.spines[:].set_visible(False)
        axes.set_xlabel(
            "A link is the share of the composite's margin that is lost without those units."
        )
        for row, (label, use, loss) in enumerate(links):
            ink, line = _LINKS.get(use, (_GREEN, "-"))
            across = np.linspace(0.14, 0.86, 80)
            bend = np.interp(across, (0.5, 0.75), (0, np.pi))
            down = row + (1 - 0.25 / len(links)) * (middle - row) * (1 - np.cos(bend)) / 2
            width = 0.8 + 7 * np.clip(loss, 0, 1) * (use != "unused")
            axes.plot(across, down, line, c=ink, lw=width, alpha=0.8, dash_capstyle="butt")
            told = f"{use}: {loss:z.0%}".removeprefix(": ")
            axes.text(0.41, row - 0.14, told, c=ink, size=8, weight="bold", ha="center")
            _box(axes, 0.14, row, label, ec=ink, fc="w")
        _box(axes, 0.86, middle, wrapped(found.composite, 20), "w", ec="k", fc="#1c2128")
    return drawn.figure


def _size(part: Part, unit: str) -> str:
    kinds = sorted(part.kinds.keys() - {unit}, key=part.kinds.__getitem__)
    return counted(part.size, unit) + (f", chiefly {kinds[-1]}s" if kinds else "")


def _box(axes: Any, x: float, y: float, label: str, ink: str = "k", **frame: str) -> None:
    box = {"boxstyle": "round,pad=0.6", "lw": 1, **frame}
    axes.text(x, y, label, c=ink, size=8, ha="center", va="center", bbox=box)


def _explained(found: Composition) -> str:
    if (explained := found.explained) is None:
        return ""
    together, regained, own = (share["mean"] for share in dict(explained).values())
    return (
        f"Without all the used parts, {found.composite} loses {together:z.0%} of its margin, and "
        f"with only them it regains {regained:z.0%}. Without the units that it has to itself, it "
        f"loses {own:z.0%}."
    )


def _parts(found: Composition) -> Section | None:
    words = [
        [name, part.use, part.size, by_kind(part.kinds) or None, part.sentence]
        for name, part in found.parts.items()
    ]
    rows = [
        [name, part.own_loss, part.loss, part.random, part.best, part.regained, part.likeness]
        for name, part in found.parts.items()
    ]
    columns = ["without", "the part loses", "the composite loses", "random units"]
    columns += ["its own best", "it regains from the part alone", "likeness of effects"]
    caption = (
        "Shares of the margin, on held-out items. The composite's loss stands beside that from as "
        "many random units, and from as many of its own best."
    )
    return tabled(
        "The parts",
        f"{_explained(found)} Each part's units were found on that part's items alone, and then "
        f"taken out of the composite, or put back into it. {sections.stand_ins(found)} "
        f"{sections.about_margins(found)}",
        Table(["part", "use", "units", "where its effect lies", "in words"], words, name="uses"),
        Table(columns, rows, caption, "summary"),
    )


def _own_errors(found: Composition) -> Section | None:
    errors = {name: part.own_error for name, part in found.parts.items() if part.own_error}
    wrong = list(dict.fromkeys(name for error in errors.values() for name in error.margin_loss))
    answers = {True: "yes", False: "no", None: "unclear"}
    rows = [
        [name, *map(error.margin_loss.get, wrong), answers[error.specific]]
        for name, error in errors.items()
    ]
    columns = ["without", *(f"against the wrong {name}" for name in wrong), "only its own error"]
    return tabled(
        "Does each part make its own error?",
        "The composite's loss of margin against answers in which only one part is wrong. If a part "
        "does one step, removing it brings that very error and spares the others.",
        Table(columns, rows, name="own-errors"),
    )
