"""A map in words, for the terminal and the page."""

from lesion.report.words import counted, first_few, noun, paragraphs
from lesion.results.map_records import Group
from lesion.results.skill_map import SkillMap

_MOST_LISTED = 10
ESTIMATED = " (only estimated)"


def as_text(found: SkillMap) -> str:
    groups = [
        f"Group {number}: {listed(found, group.skills)}. {about_group(found, group)}"
        for number, group in enumerate(found.group_details, 1)
    ]
    one_way = [
        f"{dependent} needs the units of {base}{ESTIMATED * (not measured)}"
        for base, dependent, measured in dependences(found)
    ]
    text = paragraphs(
        found.sentence,
        *groups,
        alone(found) and f"Alone: {listed(found, alone(found))}.",
        one_way and f"One way: {first_few(one_way, _MOST_LISTED, '; ')}.",
        common_heads(found),
        found.skipped and f"Set aside: {', '.join(found.skipped)}.",
    )
    if pair := example_pair(found):
        text += f"\n\nFor a full test of any pair, such as this one:\n{found.command(*pair)}"
    return text


def common_heads(found: SkillMap) -> str:
    pairs = [" and ".join(r.tasks) for r in found.relations if r.common_heads]
    listing = first_few(pairs, _MOST_LISTED, "; ")
    return f"Separate, though both need some of the same heads: {listing}." if pairs else ""


def about_group(found: SkillMap, group: Group) -> str:
    beyond = "" if group.beyond is None else f", and {group.beyond:.2f} of other skills'"
    sentences = [
        f"Their knockouts take {group.within:.2f} of each other's margin{beyond}.",
        f"Its stability is {group.stability:.2f}.",
    ]
    if group.units:
        site, count = max(group.by_site.items(), key=lambda entry: entry[1])
        units = counted(len(group.units), noun(found.settings.unit))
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


def dependences(found: SkillMap) -> list[tuple[str, str, bool]]:
    """A skill, another that its knockout harms without return, and whether that was measured.

    The strongest come first.
    """
    nested = [
        (r.tasks[r.tasks[0] == r.dependent], r.dependent, r.measured)
        for r in found.relations
        if r.dependent is not None
    ]
    loss = found.damage
    return sorted(nested, key=lambda pair: -loss.at[pair[:2]])


def example_pair(found: SkillMap) -> tuple[str, str] | None:
    """Skills that are far apart on the map, and that `dissociate` can judge if there are such."""
    fair = [name for name in found.skills if marked(found, name) == name]
    names = fair if len(fair) > 1 else found.skills
    return (names[0], names[-1]) if len(names) > 1 else None
