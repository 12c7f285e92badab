import numpy as np
import pytest
from torch import nn, zeros

from lesion import LesionError
from lesion.search.balance import Balance
from lesion.dissociation.damage import Yardstick
from lesion.dissociation.folds import ALL_SHARDS, Folds, held_out
from lesion.dissociation.preference import answers_lie_one_way, shift
from lesion.tasks.pool import Pool


class Listed:
    def __init__(self, groups=None, answers=None, chance=0.5, contents=None):
        self.groups, self.answers, self.chance, self.contents = groups, answers, chance, contents

    def __len__(self):
        return len(self.groups or self.answers)

    def margins(self, model, rows):
        return zeros(len(rows))


def pool_of(*tasks):
    return Pool(nn.Identity(), dict(zip("abc", tasks, strict=False)))


def yardstick_of(*tasks, intact=1.0):
    pool = pool_of(*tasks)
    group = np.unique(pool.groups, return_inverse=True)[1]
    folds = Folds(pool.task, group, np.zeros_like(group))
    return Yardstick(pool, folds, Balance.of(pool), np.ones(len(pool)) * intact)


@pytest.mark.parametrize("seed", range(3))
def test_a_groups_shard_depends_on_its_name_and_the_seed_alone(seed):
    rng = np.random.default_rng(seed)
    tasks = [Listed(rng.integers(low, low + 100, 500).tolist()) for low in (0, 50, 400)]
    pool, alone = pool_of(*tasks), pool_of(tasks[1])
    shards = set(zip(pool.groups, Folds.of(pool, seed).shard, strict=True))
    assert len(shards) == len(set(pool.groups))
    assert set(zip(alone.groups, Folds.of(alone, seed).shard, strict=True)) <= shards
    assert set(zip(pool.groups, Folds.of(pool, seed + 1).shard, strict=True)) != shards


def test_each_three_replicates_test_every_shard_once_and_all_differ():
    for first in (0, 3):
        assert sorted(s for r in range(first, first + 3) for s in held_out(r)) == list(ALL_SHARDS)
    assert len(set(map(held_out, range(9)))) == 9


def test_too_few_groups_are_refused_and_equal_items_count_once():
    with pytest.raises(LesionError, match=r"'b' has too few items.*100 items in 10 "):
        Folds.of(pool_of(Listed(list(range(99))), Listed(list(range(10)) * 10)), 0)
    with pytest.raises(LesionError, match="400 items in 8 "):
        Folds.of(pool_of(Listed(list(range(400)), contents=list("abcdefgh") * 50)), 0)


@pytest.mark.parametrize(
    ("ablated", "damage", "loss"),
    [([1, 1, -1, -1], 2 / 3, 1), ([0] * 4, 1, 1), ([-1] * 4, 1, 1), ([0.5] * 4, 0, 0.5)],
)
def test_damage_and_loss_of_margin_are_clipped_shares(ablated, damage, loss):
    yardstick = yardstick_of(Listed(list(range(4)), chance=0.25))
    assert yardstick.damages(np.array(ablated)) == pytest.approx([damage])
    assert yardstick.margin_losses(np.array(ablated)) == pytest.approx([loss])


@pytest.mark.parametrize(
    ("common", "rare", "chance"),
    [(("1", "0"), ("0", "1"), 0.5), (("1", None), ("0", None), 0.1)],
)
def test_a_constant_answer_is_full_damage_however_unbalanced_the_items(common, rare, chance):
    yardstick = yardstick_of(Listed(answers=[common] * 86 + [rare] * 14, chance=chance))
    constant = np.repeat([1.0, -1.0], [86, 14])
    assert yardstick.accuracies(constant) == pytest.approx([0.86])
    assert yardstick.damages(constant) == pytest.approx([1])


def test_one_wild_margin_does_not_decide_the_loss_of_margin():
    wild = np.r_[3000.0, np.ones(399)]
    yardstick = yardstick_of(Listed(list(range(400))), intact=wild)
    assert yardstick.margin_losses(np.r_[0, np.ones(399)]) == pytest.approx([3 / 402])


def harm_of(ablated, copies=1):
    half = ablated.shape[-1] // 2
    tasks = (Listed(np.arange(at, at + half).repeat(copies).tolist()) for at in (0, half))
    return yardstick_of(*tasks).harm(ablated.repeat(copies, axis=-1), 0)


def test_neither_clipping_nor_unanimity_shrinks_an_interval_to_a_point():
    found = harm_of(np.repeat([-1.0, 1.0], 50))
    assert found.selectivity["mean"] == 1
    assert found.selectivity["low"] == pytest.approx(0.0125 ** (1 / 50))
    assert found.damage[1]["high"] == pytest.approx(1 - 0.0125 ** (1 / 50))


def test_the_interval_matches_the_binomial_one_and_copies_add_no_certainty():
    ablated = np.r_[-np.ones(250), np.ones(1750)]
    found, reach = harm_of(ablated).damage[0], 2.241 * np.sqrt(0.25 * 0.75 / 1000) / 0.5
    assert [found["low"], found["high"]] == pytest.approx([0.5 - reach, 0.5 + reach], abs=0.01)
    assert harm_of(ablated, copies=5).damage[0] == pytest.approx(found)
    # The same margins, as three masks that were each tested on a third of the items.
    in_thirds = np.where(np.arange(2000) % 3 == np.arange(3)[:, None], ablated, np.nan)
    assert harm_of(in_thirds).damage[0] == pytest.approx(found)


def test_intervals_cover_a_known_selectivity_and_crossing():
    rng, covered = np.random.default_rng(0), np.zeros(2)
    for _ in range(40):
        found = harm_of(np.where(rng.random(200) < np.repeat([0.35, 0.1], 100), -1.0, 1.0))
        for index, (within, truth) in enumerate(
            [(found.selectivity, 0.5), (found.crossing[1], 2 / 7)]
        ):
            covered[index] += within["low"] <= truth <= within["high"]
    assert covered.min() >= 37


def test_a_masks_liking_for_one_answer_is_no_harm_however_its_test_items_fall():
    """Each of 36 groups has one right answer, and each of three masks favours an answer."""
    direction, group = np.tile([1, -1], 18).repeat(5), np.arange(36).repeat(5)
    answers = [("red", "blue")[::way] for way in direction]
    yardstick = yardstick_of(Listed(group.tolist(), answers))
    rng, covered, widths = np.random.default_rng(0), 0, []
    for _ in range(40):
        tested = rng.permutation(36)[group] % 3 == np.arange(3)[:, None]
        shifted = np.where(tested, 0.5 + np.outer([1.2, -1.2, 0.8], direction), np.nan)
        assert yardstick.margin_losses(shifted) == pytest.approx([0.5])
        found = yardstick.harm(shifted + rng.normal(0, 0.35, 36)[group], 0).margin_loss[0]
        covered += found["low"] <= 0.5 <= found["high"]
        widths.append(found["high"] - found["low"])
    assert covered >= 36
    # What the groups' noise alone gives; with the shifts counted as noise it would be 0.8.
    assert np.mean(widths) == pytest.approx(2 * 2.03 * 0.35 / 6, rel=0.2)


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


@pytest.mark.parametrize("nouns", [1, 20])  # With 20, each comes only three times each way.
def test_a_shift_leaves_no_lasting_damage_and_a_constant_output_does(nouns):
    pairs = [(f"{n}", f"{n}s")[::way] for n in range(nouns) for way in (1, -1)]
    intact, direction = np.linspace(1, 2, 120), np.tile([1, -1], 60)
    yardstick = yardstick_of(Listed(answers=pairs * (60 // nouns)), intact=intact)
    shifted, constant = (shift(yardstick, 0, m + 3.3 * direction) for m in (intact, 0))
    assert (shifted.damage, shifted.lasting, shifted.explained) == (1, 0, 1)
    assert (constant.damage, constant.lasting, constant.explained) == (1, 1, 0)
