"""The rules on figures that are written out, and what goes wrong without each threshold."""

import pytest

from lesion import dissociate
from lesion.experiment import experiment
from lesion.experiment.judge import judge
from lesion.experiment.rules import Rules
from lesion.models.copies import seeded
from lesion.stats.intervals import around
from lesion.studies.calibration.cores import common_core
from lesion.studies.calibration.programs import PROGRAMS, compiled_network


def judged(shares, both, only_a, only_b, reach=0.05, rules=None, names="ab"):
    """Each argument has a figure for "a" and one for "b"."""

    def by_task(figures):
        own = dict(zip("ab", figures, strict=True))
        return {name: around(own[name], reach) for name in names}

    only = {"a": by_task(only_a), "b": by_task(only_b)}
    return judge(by_task(shares), by_task(both), only, rules or Rules())


NONE, ALL, OF_A, OF_B = (0, 0), (1, 1), (1, 0), (0, 1)


@pytest.mark.parametrize(
    ("figures", "relation", "double"),
    [
        ((NONE, NONE, OF_A, OF_B), "separate", True),
        ((NONE, (0.5, 0), OF_A, OF_B), "separate", True),  # Those units aren't common after all.
        ((NONE, ALL, OF_A, OF_B), "overlapping", True),
        (((0, 0.3), NONE, OF_A, OF_B), "overlapping", True),
        ((ALL, ALL, (0.4, 0), (0, 0.4)), "overlapping", False),  # Units for one skill's words.
        (((0.5, 1), ALL, NONE, OF_B), "nested", False),
        (((0, 0.5), NONE, (1, 0.5), OF_B), "nested", False),  # Effects missed what b needs of a.
        (((0, 0.5), NONE, (1, 0.3), OF_B), "unclear", False),
        ((ALL, ALL, NONE, NONE), "shared", False),
        (((0.3, 0.3), ALL, NONE, NONE), "unclear", False),
        ((NONE, NONE, OF_A, NONE), "unclear", False),
        ((NONE, NONE, NONE, NONE), "unclear", False),
        ((NONE, NONE, (1, -0.6), OF_B), "unclear", False),  # A gain is no sparing.
    ],
)
def test_each_word_is_a_pattern_of_knockouts_in_either_order(figures, relation, double):
    for names in ("ab", "ba"):
        found = judged(*figures, names=names)
        assert (found.relation, bool(found.double)) == (relation, double)


@pytest.mark.parametrize(
    "figures", [(NONE, NONE, OF_A, OF_B), (ALL, ALL, NONE, NONE), (ALL, ALL, NONE, OF_B)]
)
def test_too_few_items_are_no_evidence_that_something_is_absent(figures):
    assert judged(*figures, reach=0.3).relation == "unclear"


@pytest.mark.parametrize(
    ("without", "figures", "reach", "right", "wrong"),
    [
        ({"matters": 0}, ((0.01, 0), (0.04, 0.03), OF_A, OF_B), 0.05, "separate", "overlapping"),
        ({"sparing": 0}, (ALL, ALL, (0.2, 0.04), (0.04, 0.2)), 0.02, "shared", "overlapping"),
        ({"one_skill": 0}, ((0.3, 0.3), ALL, NONE, NONE), 0.05, "unclear", "shared"),
        ({"doubt": 9}, (NONE, (0.1, 0.1), OF_A, OF_B), 0.25, "unclear", "separate"),
        ({"doubt": 0}, (NONE, (0.11, 0.11), OF_A, OF_B), 0.05, "separate", "unclear"),
    ],
)
def test_what_goes_wrong_without_a_threshold(without, figures, reach, right, wrong):
    assert judged(*figures, reach).relation == right
    assert judged(*figures, reach, Rules(**without)).relation == wrong


def test_without_a_bound_on_shares_one_skill_with_units_for_its_words_is_double():
    assert judged(ALL, ALL, (0.4, 0), (0, 0.4), rules=Rules(one_skill=9)).double


def test_without_a_range_for_common_units_a_core_is_dealt_out_to_the_two_tasks(monkeypatch):
    with seeded(0):
        known = common_core("planted", "core first", "same", 200)

    def relation():
        tasks = {name: known.tasks[name] for name in "ab"}
        return dissociate(known.network, tasks, progress=False).relation("a", "b")

    assert relation() == "overlapping"
    monkeypatch.setattr(experiment, "Rules", lambda: Rules(apart=1))
    assert relation() != "overlapping"


@pytest.mark.parametrize("program", PROGRAMS)
def test_programs_get_the_word_that_their_steps_give_them(program):
    with seeded(0):
        known = compiled_network(program, 200)
    found = dissociate(known.network, known.tasks, progress=False).pair("a", "b")
    assert found.relation == PROGRAMS[program].relation
    assert found.dependent == ("b" if found.relation == "nested" else None)


@pytest.mark.parametrize(
    ("figures", "in_doubt"),
    [
        ((NONE, NONE, OF_A, OF_B), [False, False, False]),
        ((NONE, (0.15, 0.15), OF_A, OF_B), [True, False, False]),
        (((0, 0.5), (0.15, 0.15), OF_A, OF_B), [False, False, False]),  # A share has decided.
        ((NONE, ALL, OF_A, (0, 0.25)), [False, False, True]),
    ],
)
def test_a_second_look_goes_only_to_sets_that_could_close_a_question(figures, in_doubt):
    assert judged(*figures, reach=0.11).in_doubt == in_doubt
