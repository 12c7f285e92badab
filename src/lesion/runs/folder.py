"""A run folder: it belongs to one run, takes one writer at a time, and never holds half a file."""

import hashlib
import json
import platform
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from lesion.atomic import PARTIAL_SUFFIX, write_atomically
from lesion.errors import LesionError

FORMAT = 1
_READABLE_FORMATS = (1, 2)

Json = dict[str, Any]
Stored = TypeVar("Stored", bound=BaseModel)

# File systems allow 255 bytes, and a suffix follows.
_LONGEST_STEM = 230
# The second is a spare, from which the first is made again if it is damaged.
_CLAIMS = ("run.json", ".run.json")
_OURS = (
    "result.json report.html items.csv units.csv cells.csv pruned.jsonl "
    "masks rankings trials figures tables"
).split()


class _Claim(BaseModel):
    """The content of `run.json`."""

    format: int
    identity: Json


def require_available(folder: Path, identity: Json) -> None:
    """Refuse a folder that holds anything but the run that `identity` describes."""
    if folder.exists() and not folder.is_dir():
        raise LesionError(f"{folder} is a file; the output needs a folder")
    found = (path for name in _OURS for path in chain([folder / name], (folder / name).rglob("*")))
    taken = next((path for path in found if path.is_file()), None)
    if (stored := _stored_identity(folder)) is None:
        for path in filter(None, [taken, *(folder / name for name in _CLAIMS)]):
            if path.exists():
                raise not_ours(path)
    # A run that failed before it stored anything leaves the folder to the corrected one.
    if stored is None or taken is None:
        return
    if stored.get("algorithm", 1) < identity.get("algorithm", 1):
        finished = (folder / "result.json").exists()
        raise different_run(
            folder,
            f"an older version of lesion {'made' if finished else 'began'} it with another "
            "algorithm, so it can't go on; its files are kept"
            + (", and `lesion report` opens them" if finished else ""),
        )
    stored.setdefault("models", identity.get("models"))  # The first release's studies kept none.
    if differences := list(_differences(stored, json.loads(json.dumps(identity)))):
        raise different_run(folder, "; ".join(differences[:3]))


def _stored_identity(folder: Path) -> Json | None:
    for name in _CLAIMS:
        with suppress(LesionError, FileNotFoundError):
            return read_as(_Claim, folder / name).identity
    return None


def not_ours(path: Path) -> LesionError:
    return LesionError(
        f"{path} is in the way, and lesion has no record of writing it. Move it, or choose "
        "another folder"
    )


def write_new(path: Path, content: str) -> None:
    """Write a file unless another one of that name is there."""
    if path.exists() and path.read_bytes() != content.encode():
        raise not_ours(path)
    write_atomically(path, content)


def different_run(folder: Path, cause: str) -> LesionError:
    return LesionError(f"{folder} holds a different run ({cause}). Choose another folder")


@contextmanager
def claimed(folder: Path, identity: Json) -> Iterator[None]:
    """Hold the folder for this run. The lock goes with the process, so a kill frees it."""
    require_available(folder, identity)  # Also before the lock, which is a file of its own.
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise LesionError(f"{folder} is in use by a run that is still going") from None
    with lock:
        require_available(folder, identity)
        for name in _CLAIMS:
            write_json(folder / name, dict(_Claim(format=FORMAT, identity=identity)))
        for leftover in folder.rglob(f".{'?' * 32}{PARTIAL_SUFFIX}"):
            leftover.unlink()
        yield


def file_stem(name: str) -> str:
    """A user's name for something, made safe as a file name. It never holds '@'."""
    stem = quote(name, safe=" ", errors="backslashreplace")
    return stem if len(stem) <= _LONGEST_STEM else f"{stem[: _LONGEST_STEM - 17]}-{digest(name)}"


def write_json(path: Path, content: Json) -> None:
    write_atomically(path, json.dumps(content, indent=1, allow_nan=False) + "\n")


def read_json(path: Path) -> Json:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise LesionError(f"{path} is damaged. The run's own command writes it again") from error


def read_as(kind: type[Stored], path: Path) -> Stored:
    try:
        return kind.model_validate(json.loads(path.read_bytes()))
    except ValueError as error:
        raise LesionError(f"{path} is damaged") from error


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def require_checksum(path: Path, expected: str) -> None:
    if not path.is_file():
        raise LesionError(f"{path} is missing")
    if checksum(path) != expected:
        raise LesionError(f"{path} has changed since the run wrote it")


def read_result(folder: Path) -> Json:
    """The content of `result.json`, for a reader that goes by its `kind` and `format`."""
    if not (path := folder / "result.json").exists():
        unfinished = (folder / "run.json").exists()
        advice = "run the same command again to finish it" if unfinished else "is it a run folder?"
        raise LesionError(f"{folder} has no result.json; {advice}")
    content = read_json(path)
    found = content.get("format") if isinstance(content, dict) else None
    if found not in _READABLE_FORMATS:
        raise LesionError(f"{path} has format {found}, and this version of lesion reads 1 and 2")
    return content


def read_result_of(kind: str, folder: Path) -> Json:
    content = read_result(folder)
    if content.get("kind") != kind:
        raise LesionError(f"{folder} holds a {content.get('kind')}, not a {kind}")
    return content


def load_result(record: type[Stored], kind: str, folder: Path) -> Stored:
    """`result.json` as a `record`, once the files that it lists have matched their checksums."""
    content = read_result_of(kind, folder)
    try:
        stored = record.model_validate(content)
    except ValidationError as error:
        raise LesionError(f"{folder / 'result.json'} is damaged") from error
    for name, expected in content.get("files", {}).items():
        require_checksum(folder / name, expected)
    return stored


def empty_folder(path: str | Path) -> Path:
    """Where a result may be saved without writing over anything."""
    folder = Path(path).expanduser()
    if folder.is_file() or any(folder.glob("*")):
        raise LesionError(f"{folder} is not an empty folder")
    return folder


def digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def versions() -> dict[str, str]:
    packages = ("lesion", "torch", "transformers", "numpy", "scipy")
    return {"python": platform.python_version(), **{name: version(name) for name in packages}}


def provenance(started: float, **details: Any) -> Json:
    """What may differ between two equal runs. `started` is from `time.monotonic`."""
    return {"seconds": round(time.monotonic() - started, 1), **details, **versions()}


def _differences(stored: Any, wanted: Any, key: str = "") -> Iterator[str]:
    if isinstance(stored, Mapping) and isinstance(wanted, Mapping):
        for name in {**stored, **wanted}:
            yield from _differences(stored.get(name), wanted.get(name), f"{key}.{name}".strip("."))
    elif stored != wanted:
        yield f"{key} was {stored}, now {wanted}"
