"""The report of a series of maps."""

import numpy as np
from matplotlib.cm import ScalarMappable

from lesion.report import figures
from lesion.report.canvas import PAGE, Drawing, panels, wrapped
from lesion.report.page import Page, Section, Table
from lesion.report.skill_map import picture
from lesion.report.skill_map.text import ESTIMATED
from lesion.report.words import paragraphs
from lesion.results.series import Change, MapSeries

_MOST_DRAWN, _MOST_TOLD, _MOST_LISTED = 6, 10, 500


def as_text(series: MapSeries) -> str:
    lines = [series.sentence]
    for number, (at, found) in enumerate(series.maps.items()):
        new = ", ".join(name for name, first in series.appears.items() if first == at)
        told = f" {'New' if number else 'Already there'}: {new}." * bool(new)
        lines.append(f"{at}: {found.sentence}{told}")
    lines += [
        f"{' and '.join(c.tasks)} come {c.change} between {c.before} and {c.after}"
        f"{ESTIMATED * (not c.measured)}."
        for c in series.changes[:_MOST_TOLD]
    ]
    return paragraphs(lines)


def page(series: MapSeries) -> Page:
    sections = [_appearances(series), _maps(series), _changes(series)]
    return Page(
        title="lesion map: checkpoints",
        badge="maps",
        headline=series.sentence,
        notes=[f"{at}: {note}" for at, found in series.maps.items() for note in found.cautions],
        sections=[section for section in sections if section],
    )


def _appearances(series: MapSeries) -> Section:
    told = {series.checkpoints[0]: "there from the start", None: "never"}
    rows = [
        [name, told.get(first, first), *(_accuracy(series, at, name) for at in series.checkpoints)]
        for name, first in series.appears.items()
    ]
    return Section(
        "When each skill appears",
        "A dot marks each checkpoint at which the model is clearly above chance on a skill. It has "
        "appeared by the first of these, but if that is the first of all, it may have been there "
        "long before. The rows' numbers are those of the maps below.",
        [_leads(series)],
        [Table(["accuracy on", "appears by", *series.checkpoints], rows, name="accuracy")],
    )


def _accuracy(series: MapSeries, at: str, name: str) -> float | None:
    baseline = series.maps[at].baselines.get(name)
    return None if baseline is None else baseline.accuracy["mean"]


def _leads(series: MapSeries) -> Drawing:
    names, steps = list(series.appears), len(series.checkpoints)
    leads, above = np.full((len(names), steps), np.nan), np.zeros((len(names), steps), dtype=bool)
    for column, found in enumerate(series.maps.values()):
        above[:, column] = np.isin(names, found.above_chance)
        for name, own in found.baselines.items():
            lead = (own.accuracy["mean"] - own.chance) / (1 - own.chance)
            leads[names.index(name), column] = lead
    height = float(np.clip(0.12 * len(names), 1.5, 11))
    with panels(1, height + 0.7, name="appearance", width=PAGE) as drawn:
        (axes,), extent = drawn.axes, (0, steps, len(names), 0)
        axes.imshow(leads, extent=extent, aspect="auto", interpolation="none", **picture.SHADES)
        axes.plot(*(np.argwhere(above).T[::-1] + 0.5), "o", c="w", mec="k", mew=0.4)
        picture.number_axes(axes, len(names), height, names)
        axes.set_xticks(
            np.arange(steps) + 0.5, map(wrapped, series.checkpoints), rotation=30, size=7
        )
        label = "accuracy, from chance to perfect"
        drawn.figure.colorbar(ScalarMappable(**picture.SHADES), ax=axes, label=label)
    return drawn.figure


def _maps(series: MapSeries) -> Section | None:
    if len(series.skills) < 2:
        return None
    with panels(len(series.maps), 3.1, name="maps", width=PAGE) as drawn:
        for axes, (at, found) in zip(drawn.axes, series.maps.items(), strict=True):
            picture.draw_cells(axes, found, series.skills)
            picture.number_axes(axes, len(series.skills), 2.6)
            axes.set_title(wrapped(at, 50))
        picture.add_key(drawn)
    rows = [
        [at, found.sentence, "; ".join(map(", ".join, found.groups))]
        for at, found in series.maps.items()
    ]
    return Section(
        "The maps, on shared axes",
        "A row is a knockout, and a column the skill that is tested. Each checkpoint has knockouts "
        "of its own, and a skill that it set aside is hatched. `checkpoints/` has a full report "
        "for each.",
        [drawn.figure],
        [Table(["checkpoint", "finding", "groups"], rows, name="groups")],
    )


def _changes(series: MapSeries) -> Section | None:
    if not series.changes:
        return None
    cells = {at: m.cells.set_index(["knockout", "task"]) for at, m in series.maps.items()}
    steps = list(enumerate(series.checkpoints, 1))

    def line(knockout: str, task: str, label: str) -> figures.Line:
        known = {n: cells[at] for n, at in steps if (knockout, task) in cells[at].index}
        losses = [picture.loss(own, knockout, task) for own in known.values()]
        return figures.Line(label, list(known), losses)

    def lines(change: Change) -> list[figures.Line]:
        one, other = change.tasks
        return [line(one, other, "the second without the first"), line(other, one, "the reverse")]

    changes = sorted(series.changes, key=lambda change: change.change)[:_MOST_LISTED]
    drawn = {"\n".join(wrapped(t, 36) for t in c.tasks): lines(c) for c in changes[:_MOST_DRAWN]}
    ticks = [number for number, _ in steps]
    return Section(
        "When two skills come apart",
        "Two skills come apart if a link joins them at one checkpoint, and at a later one each "
        "knockout surely spares the other. They come together if it is the other way round. The "
        "figure has the first few pairs, and `result.json` has them all. A change that wasn't "
        "measured rests on an estimate.",
        [
            figures.line_panels(
                drawn, "checkpoint's number", "loss of margin", xticks=ticks, ylim=(0, 1.05)
            )
        ],
        [
            Table(
                ["one skill", "another", "come", "after", "and by", "measured"],
                [[*c.tasks, c.change, c.before, c.after, c.measured] for c in changes],
                name="changes",
            )
        ],
    )
