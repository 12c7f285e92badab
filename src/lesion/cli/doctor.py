"""`lesion doctor`."""

import io
import platform
import re
import sys
from contextlib import redirect_stderr, suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from lesion.cli.item_flags import AS_THEY_ARE, ItemFlags, Revision
from lesion.cli.options import Device
from lesion.models.hub import ModelSpec

_PACKAGES = ("lesion", "torch", "transformers", "huggingface_hub", "peft")
_FOLDERS = re.compile(r"(?<![\w.:/<\]])(?:~|[A-Za-z]:)?(?:[/\\][^\s/\\'\"<>]+)+[/\\](?=[\w.])")


def doctor(
    model: str,
    file: Path | None = None,
    /,
    *,
    revision: Revision = None,
    reading: ItemFlags = AS_THEY_ARE,
    device: Device = "auto",
) -> None:
    """Check that a model is read, masked and scored rightly on this machine.

    The output is what a bug report needs. The exit status is 1 if a check fails.

    Parameters
    ----------
    model
        A hub name or a folder.
    file
        Items to check it on. By default, a few made-up ones.
    """
    options = reading.options()

    import transformers

    from lesion.items.files import ItemFile
    from lesion.scoring.checkup import Finding, checkup, finding
    from lesion.scoring.made_up import made_up_tasks
    from lesion.scoring.tasks import make_task

    folders = [Path(path).expanduser().absolute() for path in (model, file) if path]
    private = [str(path.parent) for path in folders if path.parent.name]
    failed = []

    def say(found: Finding) -> None:
        text = found.text
        for folder in sorted([*private, str(Path.home())], key=len, reverse=True):
            text = re.sub(re.escape(folder) + r"[/\\]", "", text) if len(folder) > 1 else text
        text = text if found.verbatim else _FOLDERS.sub("", text)
        status = {True: "ok", False: "FAILED", None: ""}[found.passed]
        print(f"{status:7}{found.name:14}" + text.replace("\n", "\n" + " " * 21), flush=True)
        if found.passed is False:
            failed.append(found.name)

    loaded: list[Any] = []

    def load() -> str:
        transformers.logging.set_verbosity_error()  # Its notes on loading name the model's folder.
        network, processor = ModelSpec(model, revision).load(device)
        if file:
            with redirect_stderr(io.StringIO()) as notes:
                rows = ItemFile(path=file, options=options).read()
            tasks = {n: make_task(own, options, network, processor) for n, own in rows.items()}
            if notes.getvalue():
                say(Finding("items", notes.getvalue().strip(), None))
        else:
            tasks = made_up_tasks(network, processor, options)
        loaded.extend([network, tasks])
        return str(
            ModelSpec(Path(model).resolve().name if folders[0].is_dir() else model, revision)
        )

    say(Finding("software", _software(), None))
    say(finding("loading", load))
    for found in checkup(*loaded) if loaded else ():
        say(found)
    print(f"\nFailed: {', '.join(failed)}." if failed else "\nAll checks passed.")
    if failed:
        sys.exit(1)


def _software() -> str:
    found = [f"Python {platform.python_version()} on {platform.system()} {platform.machine()}"]
    for package in _PACKAGES:
        with suppress(PackageNotFoundError):
            found.append(f"{package} {version(package)}")
    return ", ".join(found)
