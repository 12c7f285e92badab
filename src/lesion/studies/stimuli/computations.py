"""Algorithms as graphs, and what goes wrong in a run of one (Dziri et al., 2023)."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

NodeClass = Literal["correct", "local", "propagation", "restoration"]


def _best(number: int, skipping: int = 0, after_next: int = 0) -> int:
    """The best sum from here on: skip this number, or take it and skip the next."""
    return max(skipping, number + after_next, 0)


def _pick(before: int, best: int, number: int, after_next: int = 0) -> int:
    return int(not before and best == number + after_next)


_OPERATIONS: dict[str, Any] = {
    "product": lambda *factors: math.prod(factors),
    "sum": lambda *terms: sum(terms),
    "digit": lambda value: value % 10,
    "carry": lambda value: value // 10,
    "best": _best,
    "first pick": partial(_pick, 0),
    "pick": _pick,
}
_COMMUTATIVE = ("product", "sum")


def _key(operation: str, arguments: list[int]) -> tuple:
    return (operation, *(sorted(arguments) if operation in _COMMUTATIVE else arguments))


@dataclass
class Graph:
    """The nodes are the inputs and then the steps, in the order of a scratchpad."""

    inputs: int
    steps: list[tuple[str, tuple[int, ...]]] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)

    def add(self, operation: str, *parents: int) -> int:
        self.steps.append((operation, parents))
        return self.inputs + len(self.steps) - 1

    def values(self, inputs: Sequence[int]) -> list[int]:
        values = list(inputs)
        for operation, parents in self.steps:
            values.append(_OPERATIONS[operation](*(values[parent] for parent in parents)))
        return values

    def distances(self, choose: Callable[..., int] = max) -> list[int]:
        """From an input to each node: the longest path, which is its layer, or the shortest."""
        found = [0] * self.inputs
        for _, parents in self.steps:
            found.append(1 + choose(found[parent] for parent in parents))
        return found

    @property
    def depth(self) -> int:
        return max(self.distances())

    @property
    def width(self) -> int:
        """The most nodes at one shortest distance from the inputs."""
        return max(Counter(self.distances(min)).values())

    def subgraphs(self, inputs: Sequence[int], names: dict[tuple, int]) -> list[int]:
        """For each node, a number that it shares with those of an equal full computation."""
        found = [names.setdefault(("input", value), len(names)) for value in inputs]
        for operation, parents in self.steps:
            key = _key(operation, [found[parent] for parent in parents])
            found.append(names.setdefault(key, len(names)))
        return found

    def single_steps(self, inputs: Sequence[int]) -> list[tuple]:
        """Each step's operation with its parents' values, whatever those came from."""
        values = self.values(inputs)
        return [_key(operation, [values[p] for p in parents]) for operation, parents in self.steps]

    def classify(self, inputs: Sequence[int], written: Sequence[int]) -> list[NodeClass]:
        """Each step of a scratchpad.

        A right value is correct if its parents are, and else a restoration. A wrong one propagates
        an error if it follows from the parents as written, and is else a local error.
        """
        gold, values = self.values(inputs), [*inputs, *written]
        classes: list[NodeClass] = ["correct"] * self.inputs
        for node, (operation, parents) in enumerate(self.steps, start=self.inputs):
            if values[node] == gold[node]:
                clean = all(classes[parent] == "correct" for parent in parents)
                classes.append("correct" if clean else "restoration")
            else:
                follows = values[node] == _OPERATIONS[operation](*(values[p] for p in parents))
                classes.append("propagation" if follows else "local")
        return classes[self.inputs :]


def multiplication(first: int, second: int) -> Graph:
    """Long multiplication of numbers with so many digits. All digits run from the lowest."""
    graph = Graph(first + second)

    def carried(columns: list[list[int]]) -> list[int]:
        digits, carry = [], list[int]()
        for terms in columns:
            total = graph.add("sum", *terms, *carry) if len(terms + carry) > 1 else terms[0]
            digits.append(graph.add("digit", total))
            carry = [graph.add("carry", total)]
        return digits + carry

    rows = [
        carried([[graph.add("product", digit, first + row)] for digit in range(first)])
        for row in range(second)
    ]
    columns = [
        [row[place - shift] for shift, row in enumerate(rows) if 0 <= place - shift < len(row)]
        for place in range(1, first + second)
    ]
    # The product has no digit for the last carry, which is always 0.
    graph.outputs = rows[0] if second == 1 else [rows[0][0], *carried(columns)[:-1]]
    if second > 1:
        graph.steps.pop()
    return graph


def best_subsequence(length: int) -> Graph:
    """Which of the numbers, no two adjacent, have the best sum. A tie goes to the earliest pick."""
    graph, best = Graph(length), list[int]()
    for number in reversed(range(length)):
        best.insert(0, graph.add("best", number, *best[:2]))
    for number in range(length):
        parents = (*graph.outputs[-1:], best[number], number, *best[number + 2 : number + 3])
        graph.outputs.append(graph.add("pick" if number else "first pick", *parents))
    return graph
