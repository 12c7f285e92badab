"""The report of a map."""

import numpy as np

from lesion.report.page import Methods, Page, Section, Table, key_values
from lesion.report.references import software
from lesion.report.skill_map import picture
from lesion.report.skill_map import text as wording
from lesion.report.skill_map.commands import repeating
from lesion.report.thresholds import (
    CROSSING,
    EXPLAINED,
    FALSE_DISCOVERIES,
    MIN_SKILLS,
    WORTH_A_LOOK,
)
from lesion.results.skill_map import SkillMap

_UNITS_NAMED, _MOST_DEPENDENCES = 12, 500
_FALSE_DISCOVERY_RATE = (
    "Benjamini, Y. and Hochberg, Y. (1995). Controlling the false discovery rate: a practical and "
    "powerful approach to multiple testing. Journal of the Royal Statistical Society B, 57(1)."
)


as_text = wording.as_text


def page(found: SkillMap) -> Page:
    mapped = [_map, _groups, _dependences, _surface, _estimates] if len(found.skills) > 1 else []
    sections = [part(found) for part in (*mapped, _set_aside, _pairs, _skills, _settings)]
    return Page(
        title=f"lesion map: {found.model.name}",
        badge="map",
        headline=found.sentence,
        notes=found.cautions,
        sections=[section for section in sections if section],
        methods=Methods(
            _methods(found),
            [_FALSE_DISCOVERY_RATE, software(found.provenance)],
            repeating(found.settings, found.provenance),
        ),
    )


def _map(found: SkillMap) -> Section:
    pointing = (
        "Point at a cell for its damage and 95% interval; `cells.csv` has them all."
        if len(found.skills) <= picture.MOST_LABELLED
        else "The table of skills gives each number's name, and `cells.csv` every cell."
    )
    return Section(
        "The map",
        f"A row is one skill's knockout: the {found.settings.unit}s without which that skill is "
        "all but lost, found without a look at any other. A margin is how far the right answer "
        "leads, and a cell is the share of its column's margin that is lost. A link is a cell that "
        f"is surely above {CROSSING}, beyond what random {found.settings.unit}s would do. "
        f"{pointing}",
        [picture.heat_map(found)],
    )


def _groups(found: SkillMap) -> Section | None:
    numbered = list(enumerate(found.group_details, 1))
    words = [
        [n, wording.listed(found, g.skills), wording.about_group(found, g)] for n, g in numbered
    ]
    units = [
        [
            number,
            len(group.units),
            ", ".join(f"{site}: {count:,}" for site, count in group.by_site.items()),
            ", ".join([*group.units[:_UNITS_NAMED], *["…"] * (len(group.units) > _UNITS_NAMED)]),
        ]
        for number, group in numbered
    ]
    unit, alone = found.settings.unit, wording.listed(found, wording.alone(found))
    section = Section(
        "Groups",
        "The knockouts of a group's skills damage each other. Its stability is 1 if the same "
        f"group comes up whenever the items are resampled. Its shared {unit}s are in at least half "
        f"of its knockouts.{f' In no group: {alone}.' if alone else ''}",
        tables=[
            Table(["group", "skills", "in words"], words),
            Table(["group", f"shared {unit}s", "where", "the most shared"], units, name="shared"),
        ],
    )
    return section if numbered else None


def _dependences(found: SkillMap) -> Section | None:
    pairs, cells = wording.dependences(found), found.cells.set_index(["knockout", "task"])

    def damage(knockout: str, task: str) -> dict[str, float]:
        mean, low, high = cells.loc[(knockout, task), ["damage", "low", "high"]]
        return {"mean": mean, "low": low, "high": high}

    rows = [
        [wording.marked(found, b), wording.marked(found, a), damage(a, b), damage(b, a)]
        for a, b in pairs[:_MOST_DEPENDENCES]
    ]
    columns = ["this skill", f"needs the {found.settings.unit}s of", "its damage", "in return"]
    more = f" These are the strongest of {len(pairs):,}." * (len(pairs) > len(rows))
    text = f"One skill falls with the other's knockout, while its own spares the other.{more}"
    return Section("One-way dependences", text, tables=[Table(columns, rows)]) if rows else None


def _surface(found: SkillMap) -> Section:
    title = "Skill or surface?"
    if found.surface is None:
        return Section(
            title,
            f"This check needs {MIN_SKILLS} skills or more, and items with words or answers that "
            "some tasks share more than others.",
        )
    rows = [[n, g.surface, g.explained_by_surface] for n, g in enumerate(found.group_details, 1)]
    return Section(
        title,
        "Tasks with the same words or answers might fall together for that reason alone. Mutual "
        "damage is the geometric mean of a cell and its mirror image. A regression on shared words "
        f"and shared answers explains {found.surface:.0%} of its variance. A group is flagged if "
        f"that predicts {EXPLAINED:.0%} of its mutual damage: it may be one skill, but these items "
        "can't show that. Add a task that tests the same skill in other words.",
        [picture.beside_surface(found)],
        [Table(["group", "share predicted", "flagged"], rows)] if rows else [],
    )


def _estimates(found: SkillMap) -> Section:
    kinds = {"small": f"below {WORTH_A_LOOK}", "large": f"{WORTH_A_LOOK} or more"}
    rows = [
        [kinds[kind], error.cells, error.typical, error.reach, error.links]
        for kind, error in found.estimate_errors.items()
    ]
    columns = ["estimate", "cells", "root mean square error", "95% are within", "links"]
    measured, cells = _measured(found)
    return Section(
        "How good the estimates are",
        f"Every cell is first estimated from the {found.settings.unit}s' gradients. Of {cells:,} "
        f"cells off the diagonal, {measured:,} were then measured by a real ablation: the largest, "
        "and a random sample of the others. The errors below include the noise of measuring, and "
        "give the estimated cells their intervals. Only a measured cell can be a link.",
        tables=[Table(columns, rows, name="estimates")],
    )


def _measured(found: SkillMap) -> tuple[int, int]:
    count = len(found.skills)
    return int(np.count_nonzero(found.cells["items"])) - count, count * (count - 1)


def _set_aside(found: SkillMap) -> Section | None:
    table = Table(["task", "reason"], [list(entry) for entry in found.skipped.items()])
    return Section("Set aside", tables=[table]) if found.skipped else None


def _pairs(found: SkillMap) -> Section | None:
    if (pair := wording.example_pair(found)) is None:
        return None
    return Section(
        "A full test of any pair",
        "A map has one knockout for each skill, and few controls. Before you rest a claim on one "
        "pair, run `dissociate` on it. Any two tasks can take the place of these: "
        f"`{found.command(*pair)}`",
    )


def _skills(found: SkillMap) -> Section | None:
    group = {name: number for number, names in enumerate(found.groups, 1) for name in names}
    rows = [
        [
            number,
            wording.marked(found, name),
            group.get(name, ""),
            found.baselines[name].items,
            found.baselines[name].accuracy,
            found.knockouts[name].size,
            found.knockouts[name].damage,
        ]
        for number, name in enumerate(found.skills, 1)
    ]
    columns = [
        "row",
        "skill",
        "group",
        "items",
        "accuracy",
        f"{found.settings.unit}s",
        "own damage",
    ]
    text = "`masks/` has each knockout, and `units.csv` lists its units."
    return Section("Skills", text, tables=[Table(columns, rows)], folded=True) if rows else None


def _settings(found: SkillMap) -> Section:
    described = found.model_dump(include={"settings", "model", "sites", "provenance"})
    for name in ("source", "tasks"):  # The command at the end of the page has them.
        described["provenance"].pop(name, None)
    table = Table(["setting", "value"], key_values(described))
    return Section("Settings and versions", tables=[table], folded=True)


def _methods(found: SkillMap) -> str:
    settings, (measured, cells) = found.settings, _measured(found)
    unit = f"{settings.unit}s"
    stand_in = "zero" if settings.ablation == "zero" else "their means on the task being tested"
    return (
        f"We mapped {len(found.skills)} skills of {found.model.name} with lesion "
        f"{found.provenance['lesion']}, and set {len(found.skipped)} tasks aside. Up to "
        f"{settings.items} items of each task were divided in two by their groups. On one half we "
        f"removed the {unit} with the largest first-order effects, in rounds, until its margin "
        f"was all but gone. Removed {unit} were set to {stand_in}. "
        "Damage is the share of a task's mean "
        f"margin that a knockout takes. We estimated it to first order for all {cells:,} ordered "
        f"pairs, and measured {measured:,} of them on the other half of the items, in up to three "
        "looks with Bonferroni's correction. A link is a measured damage above "
        f"{CROSSING} of the margin that random {unit} would leave, at a false discovery rate of "
        f"{FALSE_DISCOVERIES:.0%} (Benjamini and Hochberg, 1995). Groups come from average-linkage "
        "clustering of the geometric mean of the damages both ways, and their stability is the "
        "mean Jaccard index over bootstrap resamples of the items."
    )
