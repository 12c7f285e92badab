"""A map in words, for the terminal and the page."""

import textwrap

from lesion.results.records import Group
from lesion.results.skill_map import SkillMap

_WIDTH, _MOST_LISTED = 100, 10
_STABLE = 0.75


def as_text(found: SkillMap) -> str:
    groups = [
        f"Group {number}: {listed(found, group.skills)}. {about_group(found, group)}"
        for number, group in enumerate(found.group_details, 1)
    ]
    one_way = [f"{dependent} needs the units of {base}" for base, dependent in dependences(found)]
    paragraphs = [
        found.sentence,
        *groups,
        alone(found) and f"Alone: {listed(found, alone(found))}.",
        one_way and f"One way: {_first_few(one_way)}.",
        found.skipped and f"Set aside: {', '.join(found.skipped)}.",
    ]
    text = [textwrap.fill(p, _WIDTH, break_on_hyphens=False) for p in paragraphs if p]
    if pair := example_pair(found):
        text.append(f"For a full test of any pair, such as this one:\n{found.command(*pair)}")
    return "\n\n".join(text)


def about_group(found: SkillMap, group: Group) -> str:
    beyond = "" if group.beyond is None else f", and {group.beyond:.2f} of other skills'"
    sentences = [
        f"Their knockouts take {group.within:.2f} of each other's margin{beyond}.",
        f"Its stability is {group.stability:.2f}"
        + ("." if group.stability >= _STABLE else ", so other items may give other members."),
    ]
    if group.units:
        site, count = max(group.by_site.items(), key=lambda entry: entry[1])
        units = f"{len(group.units):,} {found.settings.unit}{'s' * (len(group.units) > 1)}"
        most = f", with the most ({count:,})" * (len(group.by_site) > 1)
        sentences.append(f"They share {units}{most} at site {site}.")
    if group.explained_by_surface:
        sentences.append("Shared words and answers alone would predict this group.")
    return " ".join(sentences)


def marked(found: SkillMap, name: str) -> str:
    knockout = found.knockouts[name]
    marks = "†" * knockout.answers_lie_one_way + "‡" * knockout.weak
    return f"{name} {marks}" if marks else name


def listed(found: SkillMap, names: list[str]) -> str:
    return ", ".join(marked(found, name) for name in names)


def alone(found: SkillMap) -> list[str]:
    grouped = {name for group in found.groups for name in group}
    return [name for name in found.skills if name not in grouped]


def dependences(found: SkillMap) -> list[tuple[str, str]]:
    """Pairs of a skill and another that its knockout harms without return, the strongest first."""
    nested = [(r.tasks, r.dependent) for r in found.relations if r.dependent is not None]
    pairs = [(tasks[tasks[0] == dependent], dependent) for tasks, dependent in nested]
    damage = found.damage
    return sorted(pairs, key=lambda pair: -damage.at[pair])


def example_pair(found: SkillMap) -> tuple[str, str] | None:
    """Skills that are far apart on the map, and that `dissociate` can judge if there are such."""
    fair = [name for name in found.skills if marked(found, name) == name]
    names = fair if len(fair) > 1 else found.skills
    return (names[0], names[-1]) if len(names) > 1 else None


def _first_few(entries: list[str]) -> str:
    more = len(entries) - _MOST_LISTED
    return "; ".join(entries[:_MOST_LISTED]) + f"; and {more} more in the report" * (more > 0)
