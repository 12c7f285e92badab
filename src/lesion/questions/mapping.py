"""The cells of a map, and the result that sums them up."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from lesion.experiment.estimate import Plan
from lesion.experiment.experiment import Experiment
from lesion.experiment.knockouts import lies_one_way, measure_own
from lesion.experiment.relations import Pair, relate
from lesion.experiment.request import File
from lesion.questions import conduct, expectation
from lesion.questions.estimates import MAP_RULES, all_shares
from lesion.questions.grouping import Groups
from lesion.questions.surface import Likeness, variance_explained
from lesion.questions.wording import general_cautions, units_of, with_sentence
from lesion.results.files import mask_file
from lesion.results.records import EstimateError, Group, Knockout, Relation
from lesion.stats.intervals import Interval, reach
from lesion.views.skill_map import SkillMap

# For a dry run: the part of a large map's shares that is measured.
_USUALLY_MEASURED = 0.4
_EASIER = "Write easier items or more of them, or try a stronger model."
_NOR_ENDINGS = "The endings that its sentences now share carry no sure margin."


def plan(skills: int, judged: int) -> Plan:
    words = 12 * min(judged, skills * (skills - 1) / 2) / skills
    return Plan(4 + words, 2 if skills <= MAP_RULES.all_measured else 2 * _USUALLY_MEASURED)


def answer(experiment: Experiment, expect: Mapping[str, str], file: File | None) -> SkillMap:
    """`expect` has the expected group of some tasks, and `file` is the table that it came from."""
    skipped = experiment.checked.unusable | dict(_without_skill(experiment))
    experiment.rank(name for name in experiment.skills if name not in skipped)
    skipped |= {n: why for n, why in measure_own(experiment, experiment.rankings).items() if why}
    skills = [name for name in experiment.rankings if name not in skipped]
    pairs, judged = list(combinations(skills, 2)), experiment.settings.judged
    shares, errors, measured = all_shares(experiment, skills, judged)
    relations, both_ways = relate(experiment, pairs, shares, {}, measured[:judged]), set(measured)

    means, reaches = (_square(skills, shares, of) for of in (lambda share: share["mean"], reach))
    groups = Groups.of(means, reaches, MAP_RULES.grouped, experiment.settings.seed)
    predicted = Likeness.of([experiment.skills[name] for name in skills]).predict(groups.mutual)
    order, expected = [skills[n] for n in groups.order], None
    if expect:
        found = [[skills[n] for n in members] for members in groups.members]
        in_order = means[np.ix_(groups.order, groups.order)]
        expected = expectation.tested(expect, order, in_order, found, experiment.settings.seed)
        order = [*(name for own in expected.groups.values() for name in own), *order]
    units = {name: experiment.rankings[name].knockout for name in order}
    experiment.take_means(units)
    masks = {name: conduct.masks_of(experiment, name, own)[0] for name, own in units.items()}
    knockouts = {n: conduct.knockout_of(experiment, n, units[n], masks[n]) for n in units}
    numbers = combinations(range(len(skills)), 2)
    relations = [
        with_sentence(relation, knockouts).changed(
            measured=pair in both_ways, surface=None if predicted is None else predicted[number]
        )
        for relation, pair, number in zip(relations, pairs, numbers, strict=True)
    ]
    details = [
        _group(experiment, skills, members, stability, means, groups.mutual, predicted)
        for members, stability in zip(groups.members, groups.stabilities, strict=True)
    ]
    request = experiment.checked.request
    described = request.described(list(request.tasks), expect=file) | {"tasks": list(request.tasks)}
    fields = conduct.common_fields(experiment, experiment.skills, described)
    sentence = _sentence(knockouts, details, relations, len(skipped))
    return SkillMap(
        sentence=f"{sentence} {expectation.in_words(expected)}" if expected else sentence,
        expected=expected,
        cautions=[*general_cautions(experiment, skills), *_cautions(errors)],
        relations=relations,
        group_details=details,
        knockouts=knockouts,
        skipped=dict(sorted(skipped.items())),
        estimate_errors=errors,
        surface=None if predicted is None else variance_explained(groups.mutual, predicted),
        mask_files={mask_file(name): bytes(mask) for name, mask in masks.items()}
        | conduct.set_files(experiment, relations),
        rankings={name: experiment.rankings[name].orders[0] for name in units},
        units=conduct.unit_table(experiment, units),
        items=pd.concat(
            (conduct.item_table(experiment, n) for n in experiment.skills), ignore_index=True
        ).dropna(subset="intact", ignore_index=True),
        **fields | {"rules": fields["rules"] | MAP_RULES.sentences()},
    )


def _without_skill(experiment: Experiment) -> Iterator[tuple[str, str]]:
    for name, surveyed in experiment.surveyed.items():
        if surveyed.no_skill:
            why = f"The model is not clearly above chance: {surveyed.no_skill}. {_EASIER}"
        elif surveyed.one_way:
            why = lies_one_way(experiment.skills[name])
        else:
            continue
        tried = experiment.checked.seeks_twins and experiment.skills[name].by_endings
        yield name, f"{why} {_NOR_ENDINGS}" if tried else why


def _square(
    skills: Sequence[str], shares: Mapping[Pair, Interval], of: Callable[[Interval], float]
) -> np.ndarray:
    values = [of(shares[name, task]) for name in skills for task in skills]
    return np.reshape(values, (len(skills), len(skills)))


def _group(
    experiment: Experiment,
    skills: Sequence[str],
    members: list[int],
    stability: float,
    shares: np.ndarray,
    mutual: np.ndarray,
    predicted: np.ndarray | None,
) -> Group:
    inside, names = np.isin(np.arange(len(skills)), members), [skills[n] for n in members]
    pairs = np.outer(inside, inside) & ~np.eye(len(skills), dtype=bool)
    leaving, layout = np.outer(inside, ~inside), experiment.layout
    surface = None if predicted is None else min(1, predicted[pairs].sum() / mutual[pairs].sum())
    removed = Counter(u for n in names for u in experiment.rankings[n].knockout.sets[0].tolist())
    shared = [unit for unit, count in removed.most_common() if count >= max(2, len(members) / 2)]
    return Group(
        skills=names,
        within=shares[pairs].mean(),
        beyond=shares[leaving].mean() if leaving.any() else None,
        stability=stability,
        surface=surface,
        explained_by_surface=bool(surface is not None and surface >= MAP_RULES.surface),
        units=layout.labels(shared),
        by_site=Counter(layout.site_labels[n] for n in layout.site_numbers(np.sort(shared))),
    )


def _sentence(
    knockouts: Mapping[str, Knockout], groups: list[Group], relations: list[Relation], skipped: int
) -> str:
    count, units = len(knockouts), units_of(knockouts.values())
    grouped = sum(len(group.skills) for group in groups)
    if count < 2:
        found = f"{('No skill is', 'Only one skill is')[count]} left, so there is nothing to map."
    elif not groups and any(relation.linked or relation.common for relation in relations):
        found = f"Some of the {count} skills need each other's {units}, but no group stands out."
    elif not groups:
        found = f"No two of the {count} skills clearly need each other's {units}."
    else:
        share = f"{'The' if grouped == count else f'{grouped} of'} {count} skills"
        many = "one group that shares" if len(groups) == 1 else f"{len(groups)} groups that share"
        found = f"{share} fall into {many} {units}"
        if flagged := sum(group.explained_by_surface for group in groups):
            which = "it" if len(groups) == 1 else f"{flagged} of them"
            found += f", but shared words and answers alone would predict {which}"
        found += "."
    aside = "One task is" if skipped == 1 else f"{skipped} tasks are"
    return f"{found} {aside} set aside." if skipped else found


def _cautions(errors: Mapping[str, EstimateError]) -> Iterator[str]:
    if (small := errors.get("small")) and small.links:
        yield (
            f"{small.links} of {small.cells} shares with small estimates proved to matter when "
            "measured. Expect as large a part of those that were only estimated to matter."
        )
