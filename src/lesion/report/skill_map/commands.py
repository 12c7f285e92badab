"""What to type to repeat a map, or to run `dissociate` on two of its tasks.

A map from Python names no files, so it gets a call and not a command.
"""

from collections.abc import Mapping
from typing import Any

from lesion.report.commands import command_line
from lesion.results.settings import MapSettings


def repeating(settings: MapSettings, provenance: Mapping[str, Any]) -> str:
    if "source" not in provenance:
        keywords = _keywords(dict(settings) | provenance["arguments"])
        return f"lesion.skill_map(model, tasks{keywords}, out='again')"
    source = provenance["source"]
    return command_line("map", source, dict(settings) | _site_flags(provenance))


def dissociating(pair: list[str], settings: MapSettings, provenance: Mapping[str, Any]) -> str:
    """On all of their items. No command can pick two tasks from a file that has more."""
    changed = settings.model_dump(exclude={"items"}, exclude_defaults=True)
    source = provenance.get("source")
    if source is None or len(source["tasks"]) < len(provenance["tasks"]):
        keywords = _keywords(changed | provenance["arguments"])
        return f"lesion.dissociate(model, {{name: tasks[name] for name in {pair}}}{keywords})"
    specs = (source["tasks"][provenance["tasks"].index(name)] for name in pair)
    whole = [spec | {"options": spec.get("options", {}) | {"items": None}} for spec in specs]
    flags = changed | _site_flags(provenance)
    return command_line("dissociate", source | {"tasks": whole}, flags)


def _keywords(values: Mapping[str, Any]) -> str:
    return "".join(f", {name}={value!r}" for name, value in values.items())


def _site_flags(provenance: Mapping[str, Any]) -> dict[str, Any]:
    sites = provenance["arguments"].get("sites", [])
    return {
        "include": provenance["arguments"].get("include"),
        "site": list(sites),
        "heads": next(iter(sites.values())) if isinstance(sites, Mapping) else None,
    }
