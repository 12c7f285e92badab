import pytest

from lesion.studies.stimuli.composites import COMPOSITES, demo_composition
from lesion.studies.stimuli.skills import REPORTED, SKILLS, TUNING, skill_items


def column(items, name):
    return [item[name] for item in items]


def test_every_kind_has_a_skill_to_tune_on_and_another_to_report():
    assert not TUNING.keys() & REPORTED.keys()
    assert {s.kind for s in TUNING.values()} == {s.kind for s in REPORTED.values()}


@pytest.mark.parametrize("skill", SKILLS)
def test_wordings_differ_only_in_their_prompts(skill):
    wordings = [skill_items(skill, wording, 60, seed=1) for wording in range(3)]
    assert len({(item["prompt"], item["good"]) for items in wordings for item in items}) == 180
    assert len({tuple(column(items, "good") + column(items, "bad")) for items in wordings}) == 1
    assert all(item["good"] != item["bad"] for item in wordings[0])


@pytest.mark.parametrize("skill", SKILLS)
def test_halves_share_no_group_and_each_has_enough(skill):
    first, second = (set(column(skill_items(skill, 0, 60, 1, half), "group")) for half in (0, 1))
    assert not first & second
    assert min(len(first), len(second)) >= 25


@pytest.mark.parametrize("name", COMPOSITES)
def test_a_composite_has_two_parts_and_a_decoy_with_other_words(name):
    composite = COMPOSITES[name](60, 1)
    assert len(composite.parts) == 3
    assert composite.decoy in composite.parts
    own = set(column(composite.items, "group"))
    assert len(own) >= 25
    for part, items in composite.parts.items():
        groups = set(column(items, "group"))
        assert len(groups) >= 25
        assert part == composite.decoy or not groups & own
    for item in composite.items:
        assert all(item[key] != item["good"] for key in item if key.startswith("bad"))
        assert {key[4:] for key in item if key.startswith("bad_")} <= set(composite.parts)


def test_each_error_of_the_demo_is_wrong_in_one_part():
    items, parts = demo_composition()
    assert list(parts) == ["copy", "number", "gender"]
    for item in items:
        assert {item["good"], item["bad_number"]} == {item["group"], item["group"] + "s"}
        assert item["bad_copy"].endswith("s") == item["good"].endswith("s")
        assert item["bad"].removesuffix("s") == item["bad_copy"].removesuffix("s") != item["group"]
