"""A map's arithmetic, against simulations and cases that can be read off."""

from types import SimpleNamespace

import numpy as np
import pytest
import tiny
import torch

from lesion import Mask
from lesion.dissociation.map import grouping
from lesion.dissociation.map.loss import Baseline, Loss
from lesion.dissociation.map.matrix import Matrix
from lesion.dissociation.map.surface import Likeness, variance_explained
from lesion.dissociation.map.survey import Estimates, Survey


@pytest.mark.parametrize("copies", [1, 4])
def test_a_loss_has_the_error_that_it_claims(copies):
    """A weak skill that loses 0.4 of its margin. Copies of an item add no evidence."""
    rng, losses = np.random.default_rng(0), []
    for _ in range(500):
        group = np.arange(400) // copies
        intact, noise = rng.normal(1, 1.5, 400)[group], rng.normal(0, 1, 400)[group]
        tested = rng.permutation(200)
        baseline = Baseline(intact, np.ones(400), group, tested)
        losses.append(baseline.loss((0.3 * intact + 0.3 + noise)[tested[:48]]))
    means = np.array([loss.mean for loss in losses])
    claimed = np.mean([np.sum(loss.influence**2) for loss in losses])
    assert means.mean() == pytest.approx(0.4, abs=0.03)
    assert np.sqrt(claimed) == pytest.approx(means.std(), rel=0.15)
    assert np.mean([abs(loss.mean - 0.4) < loss.reach for loss in losses]) > 0.96
    assert np.mean([loss.p_above(0.4) < 0.05 for loss in losses]) < 0.04


def test_estimates_sum_the_effects_of_a_knockout_and_of_typical_units():
    layout = Mask.full(tiny.build("gpt2")).layout  # Two sites of 64.
    shares = torch.rand(2, 128) / 50
    found = Estimates.of(layout, [torch.tensor([3, 70, 71]), torch.tensor([5])], shares)
    assert found.damage[0] == pytest.approx(shares[:, [3, 70, 71]].sum(dim=1))
    assert found.damage[1] == pytest.approx(shares[:, 5])
    assert found.random[0] == pytest.approx(shares[:, :64].mean(1) + 2 * shares[:, 64:].mean(1))


def test_cells_at_the_limit_seldom_pass_for_links():
    rng, zeros = np.random.default_rng(0), np.zeros((30, 30))
    means = rng.normal(0.25, 0.1, (30, 30))
    means[0] = 0.9
    losses = {cell: Loss(means[cell], np.full(100, 0.01), 100, 100) for cell in np.ndindex(30, 30)}
    matrix = Matrix.of(Survey(Estimates(zeros, zeros), losses, set(), np.zeros(30, dtype=bool)))
    assert matrix.link[0, 1:].all()
    assert matrix.link[1:].sum() <= 1 < 3 < (matrix.p[1:] < 0.05).sum()
    assert np.std([d[1, 2] for d in matrix.resampled(100, 0)]) == pytest.approx(0.1, rel=0.2)


def blocks(*sizes):
    labels = np.repeat(range(len(sizes)), sizes)
    return 0.8 * (labels[:, None] == labels)


def test_neither_one_way_damage_nor_unsure_damage_makes_a_group():
    damage = blocks(3, 2, 2, 1)
    damage[7] = 1
    sure = (damage > 0.5) & ~np.eye(8, dtype=bool)
    sure[5, 6] = False
    assert grouping.find_groups(damage, sure) == [[0, 1, 2], [3, 4]]


def groups_of(damage):
    return grouping.find_groups(damage, ~np.eye(len(damage), dtype=bool) & (damage > 0))


def test_two_tight_clusters_stay_apart_though_they_damage_each_other():
    assert groups_of(blocks(3, 2).clip(min=0.3)) == [[0, 1, 2], [3, 4]]
    assert groups_of(blocks(3, 2).clip(min=0.5)) == [[0, 1, 2, 3, 4]]


@pytest.mark.parametrize(
    ("pairs", "between", "background", "groups"),
    [
        (0.4, 0.1, 0, [[0, 1, 2, 3]]),
        (0.4, 0.1, 0.04, [[0, 1], [2, 3]]),
        (0.4, 0.03, 0, [[0, 1], [2, 3]]),
        (0.8, 0.1, 0, [[0, 1], [2, 3]]),
    ],
)
def test_slight_damage_joins_loose_clusters_that_touch_nothing_else(
    pairs, between, background, groups
):
    damage = np.maximum(pairs * (blocks(2, 2, 1) > 0), between * (blocks(4, 1) > 0))
    assert groups_of(damage.clip(min=background)) == groups


def test_a_skill_that_barely_touches_a_tight_group_stays_alone():
    assert groups_of(np.maximum(blocks(4, 1, 1), 0.08 * (blocks(5, 1) > 0))) == [[0, 1, 2, 3]]


def test_a_lone_skill_joins_a_cluster_that_it_is_near_both_ways():
    damage = blocks(3, 1, 2)
    damage[3, :3], damage[:3, 3] = 0.3, 0.16
    assert groups_of(damage.clip(min=0.04)) == [[0, 1, 2, 3], [4, 5]]


@pytest.mark.parametrize(
    ("other", "beyond", "random", "kept"),
    [
        (0.1, 0.1, 0.01, True),
        (0.3, 0.3, 0.01, False),  # All are mixed, and these two a little more.
        (0.8, 0.3, 0.01, True),  # The others form a group of their own.
        (0.8, 0.5, 0.01, False),
        (0.8, 0.15, 0.3, False),  # Random units would do much the same.
        (0.8, 0, 0.3, True),
    ],
)
def test_a_group_stands_out_from_the_rest_and_from_random_units(other, beyond, random, kept):
    damage = np.full((6, 6), float(beyond))
    damage[:2, :2], damage[2:, 2:] = 0.8, other
    found = grouping.standing_out([[2, 3, 4, 5], [0, 1]], damage, np.full((6, 6), random))
    assert ([0, 1] in found) == kept


def test_stability_is_the_mean_overlap_with_the_likest_cluster():
    found = grouping.stabilities([[0, 1], [2, 3, 4]], [blocks(2, 3), blocks(2, 2, 1), blocks(5)])
    assert found == pytest.approx([(1 + 1 + 2 / 5) / 3, (1 + 2 / 3 + 3 / 5) / 3])


def test_shared_answers_explain_only_a_map_that_follows_them():
    answers = [("is", "are")] * 2 + [("he", "she")] * 2 + [("a", None), None]
    pool = SimpleNamespace(texts=["猫が", "猫も", "c", "d", "e", "f"], answers=answers)
    likeness = Likeness.of(pool, np.arange(6)[:, None])
    assert likeness.words[0, 1] == pytest.approx(0.5)
    assert likeness.answers[0] == pytest.approx([1, 1, 0, 0, 0, 0])
    following, other = blocks(2, 2, 1, 1), blocks(1, 2, 2, 1)
    assert variance_explained(following, likeness.predict(following)) > 0.99
    assert variance_explained(other, likeness.predict(other)) < 0.01
    assert Likeness.of(pool, np.arange(4)[:, None]).predict(blocks(2, 2)) is None
