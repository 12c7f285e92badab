"""The report of a map."""

from collections import Counter

from lesion.report import sections
from lesion.report.page import Page, Section, Table
from lesion.report.sections import tabled
from lesion.report.skill_map import picture, text
from lesion.report.skill_map.text import as_text as as_text
from lesion.report.words import first_few, noun, plural
from lesion.results.skill_map import SkillMap

_UNITS_NAMED, _MOST_DEPENDENCES = 12, 500


def page(found: SkillMap) -> Page:
    mapped = [_map, _groups, _relations, _surface, _estimates] if len(found.skills) > 1 else []
    shown = [part(found) for part in (*mapped, _set_aside, _skills)]
    count = len(found.skills)
    done = (
        f"We used up to {found.settings.items} items of each task, mapped {count} skills and set "
        f"{len(found.skipped)} tasks aside. A cell is a task's loss of margin under a knockout. Of "
        f"{count * (count - 1):,} cells off the diagonal, {_measured(found):,} were measured, and "
        "any others only estimated."
    )
    return sections.page_of(found, "map", [*shown, sections.items_seen(found, folded=True)], done)


def _map(found: SkillMap) -> Section:
    pointing = (
        "Point at a cell for its 95% interval; `cells.csv` has them all."
        if len(found.skills) <= picture.MOST_LABELLED
        else "The table of skills gives each number's name, and `cells.csv` every cell."
    )
    return Section(
        "The map",
        f"A row is one skill's knockout: the {plural(found.settings.unit)} that it needs most, "
        "found without a look at any other. A margin is how far the right answer leads, and a cell "
        "is its column's loss of margin. A link is a loss that is surely large, beyond what random "
        f"units would do. {pointing}",
        [picture.heat_map(found)],
    )


def _groups(found: SkillMap) -> Section | None:
    numbered, units = list(enumerate(found.group_details, 1)), f"{noun(found.settings.unit)}s"
    words = [[n, text.listed(found, g.skills), text.about_group(found, g)] for n, g in numbered]
    shared = [
        [
            *(number, len(group.units)),
            ", ".join(f"{site}: {count:,}" for site, count in group.by_site.items()),
            first_few(group.units, _UNITS_NAMED),
        ]
        for number, group in numbered
    ]
    alone = text.listed(found, text.alone(found))
    return tabled(
        "Groups",
        "The knockouts of a group's skills harm each other. Its stability is 1 if the same group "
        f"comes up whenever the items are resampled.{f' In no group: {alone}.' if alone else ''}",
        Table(["group", "skills", "in words"], words),
        Table(["group", f"shared {units}", "where", "the most shared"], shared, name="shared"),
    )


def _relations(found: SkillMap) -> Section | None:
    pairs, cells = text.dependences(found), found.cells.set_index(["knockout", "task"])
    counts = Counter((r.relation, r.measured) for r in found.relations)
    kinds = [
        [kind, counts[kind, True], counts[kind, False]] for kind in sorted(dict(counts.keys()))
    ]
    rows = [
        [
            *(text.marked(found, b), text.marked(found, a)),
            *(picture.loss(cells, a, b), picture.loss(cells, b, a)),
            "measured" if measured else "only estimated",
        ]
        for a, b, measured in pairs[:_MOST_DEPENDENCES]
    ]
    columns = ["this skill", "needs the units of", "its loss of margin", "in return", "evidence"]
    caption = "One-way dependences: a skill falls with another's knockout, but not in return."
    caption += f" These are the strongest of {len(pairs):,}." * (len(pairs) > len(rows))
    return tabled(
        "How the pairs relate",
        f"{text.common_heads(found)} ".lstrip()
        + "`result.json` has every pair. A map has one knockout for each skill, and few controls. "
        "Before you rest a claim on one pair, run `dissociate` on it. Any two tasks can take the "
        f"place of these: `{found.command(*text.example_pair(found) or ())}`",
        Table(["relation", "pairs measured", "only estimated"], kinds, name="relations"),
        Table(columns, rows, caption, "one-way-dependences"),
    )


def _surface(found: SkillMap) -> Section:
    title = "Skill or surface?"
    if found.surface is None:
        return Section(
            title,
            "This check needs more skills, with words or answers that some share more than others.",
        )
    rows = [[n, g.surface, g.explained_by_surface] for n, g in enumerate(found.group_details, 1)]
    return Section(
        title,
        "Tasks with the same words or answers might fall together for that reason alone. Mutual "
        "loss is the geometric mean of a cell and its mirror image. A regression on shared words "
        f"and shared answers explains {found.surface:.0%} of its variance. A flagged group may be "
        "one skill, but these items can't show that. Add a task that tests it in other words.",
        [picture.beside_surface(found)],
        [Table(["group", "share predicted", "flagged"], rows)] if rows else [],
    )


def _estimates(found: SkillMap) -> Section | None:
    rows = [[kind, *dict(error).values()] for kind, error in found.estimate_errors.items()]
    columns = ["estimates", "cells", "root mean square error", "95% are within", "links"]
    return tabled(
        "How good the estimates are",
        f"Every cell is first estimated from gradients, and {_measured(found):,} off the diagonal "
        "were then measured by a real ablation. The errors below include the noise of measuring, "
        "and give the estimated cells their intervals. Only a measured cell can be a link.",
        Table(columns, rows, name="estimates"),
    )


def _measured(found: SkillMap) -> int:
    return int((found.cells["items"] > 0).sum()) - len(found.skills)


def _set_aside(found: SkillMap) -> Section | None:
    return tabled("Set aside", "", Table(["task", "reason"], [*map(list, found.skipped.items())]))


def _skills(found: SkillMap) -> Section | None:
    group = {name: number for number, names in enumerate(found.groups, 1) for name in names}
    rows = [
        [number, text.marked(found, name), group.get(name, ""), knockout.size, knockout.damage]
        for number, name in enumerate(found.skills, 1)
        if (knockout := found.knockouts[name])
    ]
    columns = ["row", "skill", "group", f"{noun(found.settings.unit)}s", "loss of own margin"]
    about = "`masks/` has each knockout, and `units.csv` lists its units."
    return tabled("Skills", about, Table(columns, rows), folded=True)
