import numpy as np
import pytest
from torch import nn

from lesion import LesionError
from lesion.dissociation.damage import damage, effect
from lesion.dissociation.preference import answers_lie_one_way, shift
from lesion.dissociation.splits import TEST, Splits, split_by_group
from lesion.dissociation.verdict import decide
from lesion.tasks.pool import Pool


class Listed:
    def __init__(self, groups=None, answers=None, chance=0.5):
        self.groups, self.answers, self.chance = groups, answers, chance

    def __len__(self):
        return len(self.groups or self.answers)

    def margins(self, model, rows):
        return None


def pool_of(*tasks):
    return Pool(nn.Identity(), dict(zip("abc", tasks, strict=False)))


@pytest.mark.parametrize("seed", range(5))
def test_no_group_straddles_a_split_and_each_task_gets_its_shares(seed):
    rng = np.random.default_rng(seed)
    pool = pool_of(*(Listed(rng.integers(low, low + 100, 500).tolist()) for low in (0, 50, 400)))
    splits = split_by_group(pool, seed)
    assert len(set(zip(pool.groups, splits.split, strict=True))) == len(set(pool.groups))
    for task in splits.tasks:
        shares = [splits.count_groups(split, task) for split in range(3)]
        assert shares == pytest.approx([40, 20, 40], abs=3)
    assert not np.array_equal(splits.split, split_by_group(pool, seed + 1).split)


def test_too_few_groups_are_refused():
    with pytest.raises(LesionError, match=r"'b' has too few items.*100 items in 10 "):
        split_by_group(pool_of(Listed(list(range(99))), Listed(list(range(10)) * 10)), 0)


@pytest.mark.parametrize(
    ("ablated", "expected"),
    [([1, 1, -1, -1], 2 / 3), ([0, 0, 0, 0], 1), ([-1] * 4, 1), ([1, 1, 1, 1], 0)],
)
def test_damage_is_the_clipped_share_of_the_lead_over_chance(ablated, expected):
    assert damage(np.ones(4), np.array(ablated), np.full(4, 0.25)) == pytest.approx(expected)


def effect_of(ablated, group=None):
    items = ablated.shape[1]
    task = np.arange(items) * 2 // items
    splits = Splits(task, np.arange(items) if group is None else group, np.full(items, TEST))
    return effect(splits, np.full(items, 0.5), np.ones(items), ablated, 0)


def test_neither_clipping_nor_unanimity_shrinks_an_interval_to_a_point():
    found = effect_of(np.repeat([[-1.0, 1.0]], 50, axis=1).repeat(3, axis=0))
    assert found.selectivity["mean"] == 1
    assert found.selectivity["low"] == pytest.approx(0.0125 ** (1 / 50))
    assert found.damage[1]["high"] == pytest.approx(1 - 0.0125 ** (1 / 50))


def test_the_interval_matches_the_binomial_one_and_copies_add_no_certainty():
    ablated = np.ones((3, 2000))
    ablated[:, :250] = -1
    found = effect_of(ablated).damage[0]
    half_width = 2.241 * np.sqrt(0.25 * 0.75 / 1000) / 0.5
    assert [found["low"], found["high"]] == pytest.approx(
        [0.5 - half_width, 0.5 + half_width], abs=0.01
    )
    copied = effect_of(ablated.repeat(5, axis=1), np.arange(2000).repeat(5)).damage[0]
    assert copied == pytest.approx(found)
    ablated[0] = 1  # One seed finds nothing.
    assert effect_of(ablated).damage[0]["low"] < 0.1


def test_intervals_cover_a_known_selectivity():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(60):
        flips = rng.random(200) < np.repeat([0.35, 0.1], 100)
        found = effect_of(np.where(flips, -1.0, 1.0)[None].repeat(2, axis=0)).selectivity
        covered += found["low"] <= 0.5 <= found["high"]
    assert covered >= 56


def test_answers_that_lie_one_way():
    singular, plural = [("is", "are")] * 30, [("are", "is")] * 30
    unique = [(f"a{index}", f"b{index}") for index in range(60)]
    pool = pool_of(*(Listed(answers=a) for a in (singular + unique, singular + plural, unique)))
    assert [answers_lie_one_way(pool, task) for task in range(3)] == [True, False, False]

    def digits(*ranges):
        return pool_of(
            *(Listed(answers=[(str(d), None) for d in r] * 9, chance=0.1) for r in ranges)
        )

    assert answers_lie_one_way(digits(range(5), range(5, 10)), 0)
    assert not answers_lie_one_way(digits(range(10), range(10)), 0)


def test_a_shift_leaves_no_lasting_damage_and_a_constant_output_does():
    pool, items = pool_of(Listed(answers=[("is", "are"), ("are", "is")] * 20)), np.arange(40)
    intact, direction = np.linspace(1, 2, 40), np.tile([1, -1], 20)
    shifted, constant = (shift(pool, items, intact, m + 3.3 * direction) for m in (intact, 0))
    assert (shifted.damage, shifted.lasting) == (1, 0)
    assert (constant.damage, constant.lasting) == (1, 1)


def outcome(name, own=0.9, other=0.0, width=0.1, control=0.0, lasting=0.9, firm=0.0):
    def around(mean):
        return {"mean": mean, "low": mean - width, "high": mean + width}

    return {
        "chance": 0.5,
        "intact": around(0.95),
        "damage": {task: around(own if task == name else other) for task in "ab"},
        "selectivity": around(own - other),
        "firm_damage": dict.fromkeys("ab", firm),
        "controls": {"random": {"selectivity": control}},
        "answers_lie_one_way": False,
        "preference": {"damage": own, "lasting": lasting},
    }


@pytest.mark.parametrize(
    ("a", "b", "verdict", "reason"),
    [
        ({}, {}, "double", ""),
        ({}, {"other": 0.35}, "single", "damages a by 0.35"),
        ({}, {"firm": 0.9}, "single", "all but vanished"),
        ({}, {"control": 0.85}, "single", "random control"),
        ({"other": 0.85}, {"other": 0.9}, "none", "below 0.2"),
        ({"own": 0.05}, {"own": 0.05}, "inconclusive", "barely damaged"),
        ({"own": 0.25}, {"own": 0.25}, "inconclusive", "More items"),
        ({"lasting": 0.05}, {}, "inconclusive", "only one direction falls"),
    ],
)
def test_the_verdict_follows_the_rule(a, b, verdict, reason):
    found, _, reasons = decide({"a": outcome("a", **a), "b": outcome("b", **b)}, "neuron")
    assert found == verdict
    assert reason in " ".join(reasons)
