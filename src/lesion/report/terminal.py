"""A dissociation's verdict as plain text."""

import textwrap

from lesion.report.page import Table, cell
from lesion.runs.folder import Json


def as_text(result: Json) -> str:
    unit = result["settings"]["unit"]
    rows = [
        [
            name,
            task["knockout"]["size"],
            task["intact"]["mean"],
            task["damage"][name]["mean"],
            max(harm["mean"] for other, harm in task["damage"].items() if other != name),
            task["selectivity"],
        ]
        for name, task in result["tasks"].items()
    ]
    columns = ["knockout", f"{unit}s", "intact", "damage", "to others", "selectivity [95%]"]
    return "\n".join(
        [
            textwrap.fill(f"{result['verdict']}: {result['sentence']}", 100),
            *(textwrap.fill(f"- {r}", 100, subsequent_indent="  ") for r in result["reasons"]),
            "",
            aligned(Table(columns, rows)),
            "",
            survival(result),
        ]
    )


def survival(result: Json) -> str:
    """Whether the verdict depends on what stands in for the removed units."""
    verdicts = {name: found["verdict"] for name, found in result["ablations"].items()}
    changed = [f"{v} under {name}" for name, v in verdicts.items() if v != result["verdict"]]
    if changed:
        return f"The verdict depends on the ablation: it is {', '.join(changed)}."
    return f"The verdict is the same under each ablation: {', '.join(verdicts)}."


def aligned(table: Table) -> str:
    lines = [list(table.columns), *([cell(value) for value in row] for row in table.rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
