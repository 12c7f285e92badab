"""Sums with a chain of reasoning. The template gives each word its category."""

from dataclasses import dataclass
from itertools import accumulate, combinations_with_replacement

import numpy as np

CATEGORIES = {
    "s": "symbolic maths",
    "v": "verbal maths",
    "e": "entity names",
    "c": "coreference",
    "m": "meta-discourse",
    "g": "grammar",
}

_PEOPLE = {"Tom": "he", "Ann": "she", "Sam": "he", "Kate": "she"}
_THINGS = ("apples", "books", "coins", "stamps")
# Each slot has its wordings, and each word its category after a slash. A subtotal has an S.
_OPENING = (
    ("First/m ,/g", "Okay/m ,/g", "Well/m ,/g"),
    ("{name}/e adds/v the/g {things}/e :/g", "{name}/e sums/v the/g {things}/e :/g"),
)
_BETWEEN = (
    ("Next/m", "Now/m"),
    ("{they}/c adds/v to/g them/c :/g", "{they}/c increases/v that/c :/g"),
)
_CLOSING = (("So/m the/g total/v is/g", "Thus/m the/g sum/v is/g"),)


@dataclass(frozen=True)
class Problem:
    """`subtotals` are the places in the reasoning at which one stands."""

    question: list[str]
    reasoning: list[str]
    categories: list[str]
    subtotals: list[int]
    answer: str


@dataclass(frozen=True)
class Sums:
    """Of `terms` numbers from 1 to `largest`. On a `clock`, 1 comes again after `largest`.

    A chain works out each subtotal but the last, so the answer can't be copied from it.
    """

    terms: int
    largest: int
    clock: bool = False

    def draw(self, count: int, held_out: bool, rng: np.random.Generator) -> list[Problem]:
        """The same fifth of the sets of numbers is always held out, in every order."""
        sets = combinations_with_replacement(range(1, self.largest + 1), self.terms)
        every = np.random.default_rng(0).permutation([*sets])
        own = every[: len(every) // 5] if held_out else every[len(every) // 5 :]
        drawn = rng.permuted(np.resize(rng.permutation(own), (count, self.terms)), axis=1)
        return [self._problem(numbers, rng) for numbers in drawn.tolist()]

    def _problem(self, numbers: list[int], rng: np.random.Generator) -> Problem:
        name, things = str(rng.choice(list(_PEOPLE))), rng.choice(_THINGS)
        totals = [(n - 1) % self.largest + 1 if self.clock else n for n in accumulate(numbers)]
        slots: list[tuple[str, ...]] = [*_OPENING, (f"{numbers[0]}/s",)]
        for number, total in zip(numbers[1:-1], totals[1:-1], strict=True):
            slots += [(f"+/s {number}/s =/s {total}/S ./g",), *_BETWEEN, (f"{total}/S",)]
        slots += [(f"+/s {numbers[-1]}/s ./g",), *_CLOSING]
        text = " ".join(slot[rng.integers(len(slot))] for slot in slots)
        tagged = text.format(name=name, they=_PEOPLE[name], things=things).split()
        words, tags = zip(*(word.split("/") for word in tagged), strict=True)
        gains = " , then ".join(map(str, numbers[1:]))
        return Problem(
            f"{name} has {numbers[0]} {things} , gets {gains} . How many ?".split(),
            list(words),
            [CATEGORIES[tag.lower()] for tag in tags],
            [place for place, tag in enumerate(tags) if tag == "S"],
            str(totals[-1]),
        )
