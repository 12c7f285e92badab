from itertools import product

import numpy as np
import pytest

from lesion.studies.stimuli.computations import best_subsequence, multiplication

RNG = np.random.default_rng(0)


def number(digits):
    return sum(digit * 10**place for place, digit in enumerate(digits))


@pytest.mark.parametrize(("first", "second"), [(1, 1), (2, 1), (2, 2), (3, 2), (5, 5)])
def test_long_multiplication_multiplies(first, second):
    graph = multiplication(first, second)
    for digits in [[9] * (first + second), *RNG.integers(10, size=(50, first + second)).tolist()]:
        values = graph.values(digits)
        found = number(values[node] for node in graph.outputs)
        assert found == number(digits[:first]) * number(digits[first:])
        assert max(values) < 100


@pytest.mark.parametrize("length", [1, 2, 5])
def test_the_dynamic_programme_finds_the_best_and_earliest_picks(length):
    graph = best_subsequence(length)
    allowed = [picks for picks in product((0, 1), repeat=length) if "1, 1" not in str(picks)]
    for numbers in RNG.integers(-5, 6, (200, length)).tolist():
        values = graph.values(numbers)
        best = max(allowed, key=lambda picks: (np.dot(picks, numbers), picks))
        assert tuple(values[node] for node in graph.outputs) == best


def test_depth_and_width_of_a_small_graph():
    graph = multiplication(2, 1)
    assert graph.distances() == [0, 0, 0, 1, 1, 2, 2, 3, 4, 4]
    assert (graph.depth, graph.width) == (4, 3)


# 47 times 6: the products 42 and 24, the digit 2 and carry 4, their sum 28, its digit and carry.
@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ([42, 24, 2, 4, 28, 8, 2], "ccccccc"),
        ([42, 24, 2, 4, 28, 7, 2], "ccccclc"),
        ([53, 24, 3, 5, 29, 9, 2], "lcppppr"),
        ([42, 24, 2, 5, 28, 8, 2], "ccclrrr"),
        ([42, 24, 2, 5, 31, 1, 3], "cccllpp"),
    ],
)
def test_injected_faults_get_their_class(written, expected):
    found = multiplication(2, 1).classify([7, 4, 6], written)
    assert "".join(name[0] for name in found) == expected


def test_subgraphs_are_equal_up_to_the_order_of_factors_and_not_merely_in_value():
    graph, names = multiplication(1, 1), {}
    one, mirrored, same_product = (graph.subgraphs(d, names)[2:] for d in ([2, 6], [6, 2], [3, 4]))
    assert one == mirrored
    assert not {*one} & {*same_product}


def test_a_single_step_forgets_where_its_values_came_from():
    one, other = (multiplication(1, 1).single_steps(digits) for digits in ([6, 2], [3, 4]))
    assert one == [("product", 2, 6), ("digit", 12), ("carry", 12)]
    assert (one[0] != other[0], one[1:]) == (True, other[1:])
