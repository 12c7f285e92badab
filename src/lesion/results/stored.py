"""What every result has, and how a run folder holds it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
import safetensors.numpy
from pydantic import Field, InstanceOf, ValidationError, field_validator

from lesion.errors import LesionError, nearest
from lesion.results import migrate, records
from lesion.results.lazy import Mask, mask_bytes
from lesion.runs.folder import (
    Json,
    as_json,
    checksums,
    empty_folder,
    file_stem,
    publish,
    read_result,
    require_checksum,
    require_format,
    without_home,
)
from lesion.runs.table import as_csv, load_table
from lesion.value import Value

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Shown(Value):
    """A value with a report. The report imports the results, so these reach it only when called."""

    format: int
    kind: str
    status: Literal["complete"] = "complete"

    @property
    def figures(self) -> dict[str, Figure]:
        """The report's matplotlib figures by name, drawn afresh each time for you to restyle."""
        return reporting().figures(self)

    def save(self, folder: str | Path) -> None:
        """Write it, with its report, into `folder`, which must be new or empty."""
        reporting().write_run(self, empty_folder(folder))

    @classmethod
    def _content(cls, folder: Path) -> Json:
        content, kind = read_result(folder), cls.model_fields["kind"].default
        if content["kind"] != kind:
            raise LesionError(f"{folder} holds a {content['kind']}, not a {kind}")
        require_format(folder, content, cls.model_fields["format"].default)
        return content

    def __repr__(self) -> str:
        return reporting().as_text(self)

    __str__ = __repr__

    def _repr_html_(self) -> str:
        return reporting().as_html(self)


def reporting() -> Any:
    """The one way from a result up to its report."""
    return import_module("lesion.report.run")


class Stored(Shown):
    """A result. Its excluded fields have files of their own, and the rest is `result.json`."""

    TABLES: ClassVar[tuple[str, ...]] = ("items", "units")

    sentence: str
    cautions: list[str]
    baselines: dict[str, records.Baseline]
    rules: dict[str, records.Rule] = Field(default_factory=dict)
    sites: dict[str, int]
    model: records.ModelInfo
    provenance: dict[str, Any]
    files: dict[str, str] = Field(default_factory=dict)

    rankings: dict[str, InstanceOf[np.ndarray]] = Field(default_factory=dict, exclude=True)
    units: InstanceOf[pd.DataFrame] = Field(exclude=True)
    items: InstanceOf[pd.DataFrame] = Field(exclude=True)

    @property
    def summary(self) -> dict[str, Any]:
        """The content of `result.json`, as dictionaries."""
        return self.model_dump(mode="json")

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """Open the run in `folder`, without its model. Runs of every release open."""
        folder = Path(folder).expanduser()
        content = cls._content(folder)
        try:
            for name, expected in content.setdefault("files", {}).items():
                require_checksum(folder / name, expected)
            content = migrate.result(folder, content)
            for name in (name for name in cls.TABLES if name not in content):
                content[name] = load_table(folder / f"{name}.csv")
            content["rankings"] = {
                name: safetensors.numpy.load_file(folder / file)["ranking"]
                for name in content["baselines"]
                if (file := ranking_file(name)) in content["files"]
            }
            return cls.model_validate(content | cls._masks_in(folder, content))
        except (LookupError, TypeError, AttributeError, ValidationError) as error:
            raise LesionError(f"{folder / 'result.json'} is damaged") from error

    def write(self, folder: Path) -> Self:
        """Write all but the report. Returns the result with its files' checksums."""
        files: dict[str, bytes | str] = {f"{n}.csv": as_csv(getattr(self, n)) for n in self.TABLES}
        files |= {file: mask_bytes(mask) for file, mask in self._mask_files()}
        for name, order in self.rankings.items():
            files[ranking_file(name)] = safetensors.numpy.save(
                {"ranking": order.astype(np.int64, order="C")}
            )
        result = self.changed(files=checksums(files))
        publish(folder, files | {"result.json": as_json(result.summary)}, ("masks", "rankings"))
        return result

    @field_validator("provenance", "cautions", "skipped", "model", check_fields=False)
    @classmethod
    def _without_home(cls, value: Any) -> Any:
        is_model = isinstance(value, records.ModelInfo)
        return value.changed(name=without_home(value.name)) if is_model else without_home(value)

    @classmethod
    def _masks_in(cls, folder: Path, content: Mapping[str, Any]) -> dict[str, Any]:
        """The field that holds the masks, by its name."""
        raise NotImplementedError

    def _mask_files(self) -> Iterator[tuple[str, Mask]]:
        raise NotImplementedError


def ranking_file(task: str) -> str:
    return f"rankings/{file_stem(task)}.safetensors"


def require_tasks(known: Iterable[str], *names: str) -> None:
    """That they are known, and differ."""
    for name in (name for name in names if name not in known):
        raise LesionError(f"there is no task {name!r}; the nearest are {nearest(name, known)}")
    if len(set(names)) < len(names):
        raise LesionError(f"a relation needs two tasks, not {names[0]!r} twice")
