"""The page of a study or a tool, which wrote its sections."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lesion.report.draw import write_report
from lesion.report.findings import Findings
from lesion.report.page import Methods, Page, Section, Table, key_values
from lesion.report.references import BUILDS_ON, cited, shell_command, software


def draw_report(folder: Path) -> Path:
    """Write the report from the folder's `result.json`."""
    return write_report(folder, page_of(folder))


def page_of(folder: Path) -> Page:
    found = Findings.load(folder)
    sections = list(found.sections)
    notes = list(found.notes)
    if found.changed:
        notes.append(f"Changed from the preset: {', '.join(found.changed)}.")
    if failures := found.failures:
        notes.insert(
            0, f"Incomplete: {len(failures)} trials failed. Run again to retry only those."
        )
        rows = [[failure.trial, failure.folder, failure.error] for failure in failures]
        sections.insert(
            0, Section("Failed trials", tables=[Table(["trial", "folder", "error"], rows)])
        )
    described = key_values({"settings": found.settings, "provenance": found.provenance})
    settings = Section(
        "Settings and versions",
        tables=[Table(["setting", "value"], described, name="settings")],
        folded=True,
    )
    return Page(
        title=f"lesion study {found.study}" if found.study else f"lesion {found.kind}",
        badge=f"{found.preset} preset" if found.study else found.settings.get("model", found.kind),
        headline=found.headline,
        notes=notes,
        sections=[*sections, settings],
        methods=_methods(found),
    )


def _methods(found: Findings) -> Methods:
    tool, settings = f"lesion {found.provenance['lesion']}", dict(found.settings)
    if found.study:
        changed = {name: _as_typed(settings[name]) for name in found.changed}
        command = shell_command(["study", found.study], {"preset": found.preset, **changed})
        text = f"We ran the {found.study} study of {tool} at its {found.preset} preset"
        text += f", with {_spelled(changed)}" * bool(changed) + f", in {found.trials:,} trials"
    elif found.kind == "comparison":
        command = shell_command(["compare", *settings["runs"]], {})
        text = f"We compared {len(settings['runs'])} runs with {tool}. {settings['method']}"
    else:
        model, file = settings.pop("model"), settings.pop("file")
        command = shell_command([found.kind, model, file], settings)
        text = f"We ran {found.kind} of {tool} on {file} and {model}, with {_spelled(settings)}"
    papers = [paper] if (paper := BUILDS_ON.get(found.study or found.kind)) else []
    text = f"{text}." + "".join(f" It builds on earlier work ({cited(paper)})." for paper in papers)
    return Methods(text, [software(found.provenance), *papers], command)


def _as_typed(setting: Any) -> str:
    return ",".join(map(str, setting)) if isinstance(setting, list) else str(setting)


def _spelled(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in settings.items())
