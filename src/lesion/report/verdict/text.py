"""A result as plain text."""

import textwrap

from lesion.report.page import Table, cell
from lesion.results.verdict import Result

_WIDTH, _UNITS_NAMED = 100, 6


def as_text(result: Result) -> str:
    pairs = [relation.sentence for relation in result.relations] if len(result.names) > 2 else []
    notes = [
        textwrap.fill(f"- {n}", _WIDTH, subsequent_indent="  ") for n in pairs + result.reasons
    ]
    paragraphs = [
        "\n".join([textwrap.fill(f"{result.verdict}: {result.sentence}", _WIDTH), *notes]),
        aligned(overview(result)),
        "\n".join(textwrap.fill(saved_mask(result, name), _WIDTH) for name in result.tasks),
        textwrap.fill(survival(result), _WIDTH),
    ]
    return "\n\n".join(filter(None, paragraphs))


def overview(result: Result) -> Table:
    """Each figure is over all replicates, so the size is too."""
    rows = []
    for name, task in result.tasks.items():
        low, high = (pick(replicate.size for replicate in task.seeds) for pick in (min, max))
        others = max(harm["mean"] for other, harm in task.damage.items() if other != name)
        size = f"{low:,}" if low == high else f"{low:,} to {high:,}"
        rows.append(
            [name, size, task.intact["mean"], task.damage[name]["mean"], others, task.selectivity]
        )
    unit = result.settings.unit
    columns = ["knockout", f"{unit}s", "intact", "damage", "to others", "selectivity [95%]"]
    return Table(columns, rows)


def saved_mask(result: Result, name: str) -> str:
    saved, labels = result.tasks[name].knockout, result.units["label"][result.units["task"] == name]
    named = ", ".join([*labels[:_UNITS_NAMED], *["…"] * (len(labels) > _UNITS_NAMED)])
    units = f"{saved.size:,} {result.settings.unit}{'s' * (saved.size != 1)}"
    text = f"The saved mask for {name} removes {units} ({named})"
    if saved.damage is None or result.masks_given:
        return f"{text}."
    others = max(harm["mean"] for other, harm in saved.damage.items() if other != name)
    return (
        f"{text}: its own damage is {saved.damage[name]['mean']:.2f}, and {others:.2f} to others."
    )


def survival(result: Result) -> str:
    """Whether the verdict depends on what stands in for the removed units."""
    verdicts = {name: found.verdict for name, found in result.ablations.items()}
    if result.relations and result.verdict not in ("double", "single"):
        return f"This is under {result.settings.ablation} ablation."
    if changed := [f"{v} under {name}" for name, v in verdicts.items() if v != result.verdict]:
        return (
            f"The verdict is for {result.settings.ablation} ablation, and depends on that: it is "
            f"{', '.join(changed)}."
        )
    return f"The verdict is the same under each ablation: {', '.join(verdicts)}."


def aligned(table: Table) -> str:
    lines = [list(table.columns), *([cell(value) for value in row] for row in table.rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
