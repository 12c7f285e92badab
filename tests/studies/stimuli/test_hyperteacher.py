from collections import Counter
from itertools import product

import numpy as np
import pytest
import torch

from lesion import LesionError
from lesion.studies.stimuli.hyperteacher import Encoder, Tasks, Teacher, r_squared
from lesion.studies.stimuli.support import every_combination, ring_or_halves, split

RNG = np.random.default_rng(0)


def pieces(combinations):
    found = []
    for combination in map(set, combinations):
        touched = [piece for piece in found if piece & combination]
        found = [piece for piece in found if piece not in touched] + [combination.union(*touched)]
    return sorted(map(sorted, found))


def counts(combinations):
    return Counter(module for combination in combinations for module in combination)


def test_the_published_family_has_696_combinations_and_holds_174_out():
    seen, held_out = split("random", 16, 3, 0.75, 0)
    assert (len({*seen, *held_out}), len(held_out)) == (696, 174)


@pytest.mark.parametrize(("share", "seed"), list(product([0.08, 0.25, 0.75], range(3))))
def test_drawn_supports_are_connected_and_balanced_ones_even(share, seed):
    random, balanced = (split(name, 8, 3, share, seed)[0] for name in ("random", "balanced"))
    assert pieces(random) == pieces(balanced) == [list(range(8))]
    assert len(random) == len(balanced) == round(92 * share)
    assert max(counts(balanced).values()) - min(counts(balanced).values()) <= 1


def test_each_structured_support_has_the_property_that_names_it():
    names = ("non-compositional", "disconnected", "popular", "unpopular")
    missing, halves, popular, unpopular = splits = [split(name, 8, 3, 0.5, 0) for name in names]
    assert all(sorted(a + b) == sorted(every_combination(8, 3)) for a, b in splits)
    assert pieces(missing[0]) == [list(range(7))]
    assert all(7 in combination for combination in missing[1])
    assert pieces(halves[0]) == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert all(min(c) < 4 <= max(c) for c in halves[1])
    assert all({0, 1} & set(c) for c in popular[0])
    assert [counts(unpopular[0])[module] for module in (6, 7)] == [1, 1]
    assert set(every_combination(6, 3)) <= set(unpopular[0])
    assert pieces(popular[0]) == pieces(unpopular[0]) == [list(range(8))]
    with pytest.raises(LesionError, match="change the share"):
        split("random", 8, 3, 0.02, 0)


def test_the_ring_and_the_halves_are_tested_on_pairs_that_neither_saw():
    (ring, tested), (halves, same) = ring_or_halves(8, True), ring_or_halves(8, False)
    assert (len(pieces(ring)), len(pieces(halves)), len(tested)) == (1, 2, 10)
    assert [sum(module in c for c in some) for some in (ring, halves) for module in range(8)] == [
        4
    ] * 16
    assert tested == same
    assert not {*tested} & {*ring, *halves}


def test_the_teacher_follows_its_formula():
    teacher = Teacher(16, 3, 16, 0)
    tasks, inputs = Tasks([(2, 5)], 16).draw(200, RNG), teacher.inputs(200, 2, RNG)
    z, x = tasks[0], inputs[0, 1]
    hidden = sum(z[m] * (teacher.matrices[m] @ x + teacher.biases[m]) for m in (2, 5)) / 3**0.5
    torch.testing.assert_close(teacher(tasks, inputs)[0, 1], teacher.readout @ hidden.relu())
    assert tasks.unique().tolist() == pytest.approx([0, 0.5, 0.6, 0.7, 0.8, 0.9, 1])
    assert float(teacher.matrices.std()) == pytest.approx(0.33, abs=0.01)


def test_the_encodings():
    teacher, tasks = (
        Teacher(4, 2, 3, 0),
        Tasks(every_combination(4, 2), 4).draw(300, RNG).unique(dim=0),
    )

    def encoded(name, tasks=tasks):
        return Encoder(name, teacher, 5, 0)(tasks, RNG)

    assert encoded("language", torch.tensor([[0, 0.7, 0, 1]])).tolist() == [
        [1, 5, 2, 12, 3, 5, 4, 15]
    ]
    torch.testing.assert_close(encoded("orthogonal") @ encoded("orthogonal").T, tasks @ tasks.T)
    for name in ("invertible", "interval"):
        assert len(encoded(name).unique(dim=0)) == len(tasks)
        assert not torch.allclose(encoded(name), tasks, atol=0.01)
    assert (encoded("interval")[tasks == 1] == 1).all()
    shots = encoded("few-shot").view(len(tasks), 5, 6)
    torch.testing.assert_close(teacher(tasks, shots[..., :3]), shots[..., 3:])


def test_knowing_only_each_tasks_mean_earns_nothing():
    targets = torch.randn(9, 16, 3) + 10 * torch.randn(9, 1, 3)
    assert r_squared(targets, targets) == 1
    assert r_squared(targets.mean(dim=1, keepdim=True), targets) == pytest.approx(0, abs=1e-5)
