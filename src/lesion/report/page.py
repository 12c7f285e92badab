"""The parts of a page, and the one template that shows them."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]
    caption: str = ""


@dataclass(frozen=True)
class Shaded:
    """Tokens between two plain texts. A shade runs from 0 to 1; None marks a token that stays."""

    before: str
    tokens: Sequence[str]
    shades: Sequence[float | None]
    after: str


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    figures: Sequence[str] = ()
    tables: Sequence[Table] = ()
    folded: bool = False
    passages: Sequence[Shaded] = ()


@dataclass(frozen=True)
class Summary:
    """What a study or a tool found. `table` has one row a measurement."""

    headline: str
    table: list[dict[str, Any]]
    sections: Sequence[Section]
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Page:
    title: str
    badge: str
    headline: str
    notes: Sequence[str] = ()
    sections: Sequence[Section] = field(default_factory=list)


def render(page: Page) -> str:
    environment = Environment(
        loader=PackageLoader("lesion.report", "."), autoescape=True, undefined=StrictUndefined
    )
    environment.filters.update(cell=cell, prose=_prose)
    return environment.get_template("page.html").render(page=page)


def _prose(text: str) -> Markup:
    """Escaped, with `backticks` shown as code."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def cell(value: Any) -> str:
    """A number, an interval or a text, as tables show it."""
    if isinstance(value, Mapping):
        if value["low"] is None or math.isnan(value["low"]):
            return cell(value["mean"])
        return f"{cell(value['mean'])} [{cell(value['low'])}, {cell(value['high'])}]"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return "n/a" if math.isnan(value) else f"{value:z.2f}"
    if isinstance(value, int):
        return f"{value:,}"
    return "n/a" if value is None else str(value)


def p_value(p: float) -> str | None:
    return None if math.isnan(p) else f"{p:.2g}" if p < 0.1 else f"{p:.2f}"


def key_values(content: Mapping[str, Any], prefix: str = "") -> list[list[str]]:
    """Nested settings as the rows of a two-column table."""
    rows = []
    for key, value in content.items():
        if isinstance(value, Mapping):
            rows += key_values(value, f"{prefix}{key}.")
        else:
            rows.append([f"{prefix}{key}", str(value)])
    return rows
