"""What a study, `gauge` or `prune-tokens` found, as its run folder stores it."""

import json
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ValidationError

from lesion.errors import LesionError
from lesion.report.page import Section, Summary
from lesion.results import migrate
from lesion.runs.folder import (
    as_json,
    checksums,
    publish,
    read_result,
    require_format,
    without_home,
)
from lesion.value import Value

FORMAT = 2
_WITH_PATHS = ("settings", "headline", "notes", "failures", "provenance")


class Failure(Value):
    """A trial's label, the name of its folder, and its error."""

    trial: str
    folder: str
    error: str


class Findings(BaseModel, frozen=True):
    """The content of `result.json`, which docs/formats.md describes.

    A figure is a chart's data, or an SVG.
    """

    format: int
    kind: str
    status: Literal["complete", "incomplete"]
    settings: dict[str, Any]
    headline: str
    table: list[dict[str, Any]]
    sections: list[Section]
    notes: list[str]
    provenance: dict[str, Any]
    files: dict[str, str] = {}
    # Only a study has these.
    study: str | None = None
    preset: str | None = None
    changed: list[str] = []
    trials: int = 0
    failures: list[Failure] = []

    @classmethod
    def load(cls, folder: Path) -> Self:
        require_format(folder, content := read_result(folder), FORMAT)
        try:
            return cls.model_validate(migrate.findings(folder, content))
        except (ValidationError, KeyError, TypeError) as error:
            raise LesionError(f"{folder / 'result.json'} is damaged") from error

    @classmethod
    def save(cls, folder: Path, summary: Summary, **fields: Any) -> Self:
        """Write `summary` with the other `fields`. Of those, `files` has each one's content."""
        files = fields.pop("files", {})
        text = json.dumps(summary, default=_plain)
        fields |= json.loads(text, parse_constant=lambda not_a_number: None)
        fields["status"] = "incomplete" if fields.get("failures") else "complete"
        content = cls(format=FORMAT, **fields).model_dump(exclude_unset=True)
        content |= {key: without_home(content[key]) for key in _WITH_PATHS if key in content}
        content |= {"files": checksums(files)} if files else {}
        publish(folder, files | {"result.json": as_json(content)})
        return cls.model_validate(content)


def _plain(value: Any) -> Any:
    """Summaries hold dataclasses, ranges, and the numbers and arrays of numpy and pandas."""
    if is_dataclass(value):
        return vars(value)
    return value.tolist() if hasattr(value, "tolist") else list(value)
