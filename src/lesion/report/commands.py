"""The command, or the call, that repeats a run."""

from collections.abc import Mapping
from typing import Any

from lesion.report.references import shell_command
from lesion.results.settings import DEFAULT_SEARCH, Search, Settings
from lesion.results.stored import mask_file
from lesion.results.verdict import Result

_FIRST_RELEASE = "# The first release made this run. Today's protocol may come to another result."
_HERE = "# In this run's folder:"


def repeating(result: Result) -> str:
    """A run from Python names no files, so it gets a call."""
    lines = [_FIRST_RELEASE] * (not result.relations) + [_HERE] * result.masks_given
    return "\n".join([*lines, (_command if "source" in result.provenance else _call)(result)])


def command_line(command: str, source: Mapping[str, Any], flags: Mapping[str, Any]) -> str:
    """With the model, the files and the flags for their items, and then the other `flags`."""
    reading = dict(source["tasks"][0].get("options", {}))
    reading["columns"] = ",".join(map("=".join, reading.get("columns", ()))) or None
    for name in reading.keys() & {"join", "start"}:
        reading[name] = reading[name].replace("\n", r"\n").replace("\t", r"\t")
    words = [command, source["model"]["name"], *(spec["path"] for spec in source["tasks"])]
    return shell_command(words, {"revision": source["model"].get("revision"), **reading, **flags})


def _command(result: Result) -> str:
    given, search = result.provenance.get("arguments", {}), result.settings.search
    flags = _settings(result)
    if result.masks_given:
        flags["mask"] = [f"{name}={mask_file(name)}" for name in result.tasks]
    else:
        usual = DEFAULT_SEARCH if search.method == "auto" else Search(method=search.method)
        sites = given.get("sites") or []
        flags |= _changed(search, usual) | {
            "method": None if search.method == "auto" else search.method,
            "include": given.get("include"),
            "site": list(sites),
            "heads": next(iter(sites.values())) if isinstance(sites, dict) else None,
        }
    flags["transfer"] = [f"{name}={path}" for name, path in given.get("transfer", {}).items()]
    flags["general"] = given.get("general")
    return command_line("dissociate", result.provenance["source"], flags)


def _call(result: Result) -> str:
    given, search = result.provenance.get("arguments", {}), result.settings.search
    keywords = {name: repr(value) for name, value in _settings(result).items()}
    keywords |= {name: repr(given[name]) for name in ("include", "sites") if name in given}
    if search != DEFAULT_SEARCH:
        own = ", ".join(f"{name}={value!r}" for name, value in _changed(search, Search()).items())
        keywords["search"] = f"lesion.Search({own})"
    if any(task.transfer for task in result.tasks.values()):
        keywords["transfer"] = "transfer"
    if any(task.collateral for task in result.tasks.values()):
        keywords["general"] = "general"
    call = "dissociate(model, tasks"
    if result.masks_given:
        call = "evaluate(model, tasks, lesion.Result.load('.').masks"
    return (
        f"# With the model {result.model.name!r} and the tasks {result.names}:\n"
        f"lesion.{call}, {', '.join(map('='.join, keywords.items()))}, out='again')"
    )


def _settings(result: Result) -> dict[str, Any]:
    """The main ones are spelled out even at their defaults, which may change."""
    settings = result.settings
    main = {"ablation": settings.ablation, "seed": settings.seed}
    if result.masks_given:
        return main
    others = _changed(settings, Settings(search=settings.search))
    return {"unit": settings.unit, **main, **others}


def _changed(settings: Search | Settings, usual: Search | Settings) -> dict[str, Any]:
    return {name: value for name, value in settings if value != getattr(usual, name)}
