"""What every result has, and how a run folder holds it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
import safetensors.numpy
from pydantic import Field, InstanceOf

from lesion.atomic import write_atomically
from lesion.errors import LesionError, nearest
from lesion.results import records
from lesion.results.lazy import Mask, mask_bytes
from lesion.runs.folder import (
    checksum,
    empty_folder,
    file_stem,
    read_result_of,
    require_checksum,
    write_json,
)
from lesion.runs.table import load_table, write_table
from lesion.value import Value

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Shown(Value):
    """A value with a report. The report imports the results, so these reach it only when called."""

    @property
    def figures(self) -> dict[str, Figure]:
        """The report's matplotlib figures by name, drawn afresh each time for you to restyle."""
        return _report().figures(self)

    def save(self, folder: str | Path) -> None:
        """Write it, with its report, into `folder`, which must be new or empty."""
        _report().write_run(self, empty_folder(folder))

    def __repr__(self) -> str:
        return _report().as_text(self)

    __str__ = __repr__

    def _repr_html_(self) -> str:
        return _report().as_html(self)


def _report() -> Any:
    return import_module("lesion.report.run")


class Stored(Shown):
    """A result. Its excluded fields have files of their own, and the rest is `result.json`."""

    TABLES: ClassVar[tuple[str, ...]] = ("items", "units")

    format: int
    kind: str
    status: Literal["complete"] = "complete"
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
        content = read_result_of(cls.model_fields["kind"].default, folder)
        try:
            for name, expected in content.setdefault("files", {}).items():
                require_checksum(folder / name, expected)
            content.setdefault("baselines", {})
            tables: dict[str, Any] = {
                name: load_table(path) if (path := folder / f"{name}.csv").exists() else None
                for name in cls.TABLES
            }
            rankings = {
                name: safetensors.numpy.load_file(folder / file)["ranking"]
                for name in content["baselines"]
                if (file := ranking_file(name)) in content["files"]
            }
            return cls(**content, **tables | cls._masks_in(folder, content), rankings=rankings)
        except (KeyError, TypeError, AttributeError) as error:
            raise LesionError(f"{folder / 'result.json'} is damaged") from error

    def write(self, folder: Path) -> Self:
        """Write all but the report. Returns the result with its files' checksums."""
        files = {
            f"{n}.csv": write_table(folder / f"{n}.csv", getattr(self, n)) for n in self.TABLES
        }
        contents = {file: mask_bytes(mask) for file, mask in self._mask_files()} | {
            ranking_file(name): safetensors.numpy.save({"ranking": np.array(order, np.int64)})
            for name, order in self.rankings.items()
        }
        for file, content in contents.items():
            write_atomically(folder / file, content)
            files[file] = checksum(folder / file)
        result = self.changed(files=files)
        write_json(folder / "result.json", result.summary)
        return result

    @classmethod
    def _masks_in(cls, folder: Path, content: Mapping[str, Any]) -> dict[str, Any]:
        """The field that holds the masks, by its name."""
        raise NotImplementedError

    def _mask_files(self) -> Iterator[tuple[str, Mask]]:
        raise NotImplementedError


def mask_file(task: str, replicate: int | None = None) -> str:
    return f"masks/{file_stem(task)}{'' if replicate is None else f'@{replicate}'}.safetensors"


def ranking_file(task: str) -> str:
    return f"rankings/{file_stem(task)}.safetensors"


def require_tasks(known: Iterable[str], *names: str) -> None:
    """That they are known, and differ."""
    for name in (name for name in names if name not in known):
        raise LesionError(f"there is no task {name!r}; the nearest are {nearest(name, known)}")
    if len(set(names)) < len(names):
        raise LesionError(f"a relation needs two tasks, not {names[0]!r} twice")
