from itertools import product
from types import SimpleNamespace

import pytest

from lesion.dissociation.preference import Shift
from lesion.dissociation.relations import decide


def outcome(name, own=0.9, other=0.0, crossing=0.0, width=0.1, names="ab", **more):
    def around(mean):
        return {"mean": mean, "low": mean - width, "high": mean + width}

    def by_task(mine, theirs):
        return {task: around(mine if task == name else theirs) for task in names}

    blind = SimpleNamespace(
        margin_loss=by_task(own, own * crossing),
        crossing=by_task(1, crossing),
        random=dict.fromkeys(names, more.get("random", 0)),
        likeness=dict.fromkeys(names, more.get("likeness", 0)),
    )
    return SimpleNamespace(
        chance=0.5,
        items={"test": 400},
        groups={"test": more.get("groups", 400)},
        intact=around(0.95),
        damage=by_task(own, other),
        margin_loss=by_task(own, other),
        selectivity=around(own - other),
        firm_damage=dict.fromkeys(names, more.get("firm", other)),
        controls={"random": SimpleNamespace(selectivity=more.get("control", 0))},
        answers_lie_one_way=more.get("one_way", False),
        preference=Shift(share=1, damage=own, lasting=more.get("lasting", own)),
        blind=blind,
    )


SPARES, CROSSES, FALLS = {}, {"crossing": 0.8}, {"crossing": 0.9, "other": 0.85}
CASES = [
    (SPARES, SPARES, "double", "separate", ""),
    (SPARES, FALLS, "single", "nested", "takes 0.90 as much"),
    (CROSSES, CROSSES, "inconclusive", "overlapping", "takes 0.80"),
    (FALLS, FALLS, "none", "shared", "takes 0.90"),
    # One skill, of which a search can strip some words.
    (CROSSES, FALLS, "none", "shared", "still does it a damage of 0.85"),
    (
        CROSSES,
        CROSSES | {"other": 0.32, "own": 0.6},
        "inconclusive",
        "unclear",
        "About 1,000 items",
    ),
    (SPARES, {"crossing": 0.2}, "inconclusive", "unclear", "items a task would settle it"),
    (SPARES, {"crossing": 0.21, "groups": 40}, "inconclusive", "unclear", "task, in 380 groups,"),
    (SPARES, {"crossing": 0.25}, "inconclusive", "unclear", "may not settle it"),
    (SPARES, {"other": 0.35}, "inconclusive", "unclear", "damages a by 0.35"),
    (SPARES, {"firm": 0.9}, "inconclusive", "unclear", "all but vanished"),
    (SPARES, {"control": 0.85}, "inconclusive", "unclear", "random control"),
    (SPARES, {"own": 0.05}, "inconclusive", "unclear", "no sure damage"),
    (SPARES, {"lasting": 0.05}, "inconclusive", "unclear", "shifts a preference"),
    (SPARES, {"one_way": True}, "inconclusive", "unclear", "lie one way"),
    (FALLS, FALLS | {"random": 0.8}, "inconclusive", "unclear", "so do random masks"),
    (FALLS, FALLS | {"random": 0.8, "likeness": 0.95}, "none", "shared", ""),
]


@pytest.mark.parametrize(("a", "b", "verdict", "relation", "reason"), CASES)
def test_the_verdict_and_the_relation_follow_the_rule(a, b, verdict, relation, reason):
    found = decide("ab", {"a": outcome("a", **a), "b": outcome("b", **b)}, "neuron", False)
    assert (found.verdict, found.relations[0].relation) == (verdict, relation)
    assert reason in " ".join(found.reasons)
    assert relation in found.sentence
    assert found.relations[0].dependent == ("a" if relation == "nested" else None)


def test_no_evidence_makes_the_verdict_contradict_the_relation():
    verdicts = {"separate": "double", "nested": "single", "shared": "none"}
    for (_, a, *_), (_, b, *_) in product(CASES, repeat=2):
        found = decide("ab", {"a": outcome("a", **a), "b": outcome("b", **b)}, "neuron", False)
        assert found.verdict == verdicts.get(found.relations[0].relation, "inconclusive")


def test_three_tasks_are_related_pair_by_pair():
    tasks = {name: outcome(name, names="abc") for name in "abc"}
    for name, other in ("bc", "cb"):
        falls = outcome(name, names="abc", **FALLS)
        task = tasks[name]
        task.selectivity = falls.selectivity
        for field in ("damage", "margin_loss", "firm_damage"):
            getattr(task, field)[other] = getattr(falls, field)[other]
        for field in ("crossing", "margin_loss"):
            getattr(task.blind, field)[other] = getattr(falls.blind, field)[other]
    found = decide("abc", tasks, "neuron", False)
    assert [r.relation for r in found.relations] == ["separate", "separate", "shared"]
    assert (found.verdict, found.separable) == ("single", ["a"])
    assert "2 separate and 1 shared" in found.sentence


def test_given_masks_that_both_cross_leave_it_open():
    found = decide("ab", {name: outcome(name, **FALLS) for name in "ab"}, "head", True)
    assert found.relations[0].relation == "unclear"
    assert "Only a search" in found.reasons[-1]


@pytest.mark.parametrize("likeness", [-0.15, 0.9])
def test_shared_units_are_likened_to_one_skill_only_if_the_effects_are_alike(likeness):
    tasks = {name: outcome(name, likeness=likeness, **FALLS) for name in "ab"}
    found = decide("ab", tasks, "neuron", False)
    assert (
        ("one skill" in found.sentence) == (likeness > 0) != ("unlike" in " ".join(found.reasons))
    )
