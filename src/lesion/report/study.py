"""The page of a study or a tool, which wrote its sections and saved its figures."""

from pathlib import Path

from lesion.report.page import Page, Section, Shaded, Table, key_values
from lesion.runs.folder import Json


def page(folder: Path, result: Json) -> Page:
    sections = [
        Section(
            section["title"],
            section["text"],
            [
                (folder / "figures" / Path(name).name).read_text("utf-8")
                for name in section["figures"]
            ],
            [Table(**table) for table in section["tables"]],
            section["folded"],
            [Shaded(**passage) for passage in section.get("passages", ())],
        )
        for section in result["sections"]
    ]
    notes = list(result["notes"])
    if result.get("changed"):
        notes.append(f"Changed from the preset: {', '.join(result['changed'])}.")
    if failures := result.get("failures"):
        notes.insert(
            0, f"Incomplete: {len(failures)} trials failed. Run again to retry only those."
        )
        rows = [[failure["trial"], failure["folder"], failure["error"]] for failure in failures]
        sections.insert(
            0, Section("Failed trials", tables=[Table(["trial", "folder", "error"], rows)])
        )
    described = key_values({key: result[key] for key in ("settings", "provenance")})
    settings = Section(
        "Settings and versions", tables=[Table(["setting", "value"], described)], folded=True
    )
    is_study = result["kind"] == "study"
    return Page(
        title=f"lesion study {result['study']}" if is_study else f"lesion {result['kind']}",
        badge=f"{result['preset']} preset" if is_study else result["settings"]["model"],
        headline=result["headline"],
        notes=notes,
        sections=[*sections, settings],
    )
