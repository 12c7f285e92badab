"""From the knockouts of two tasks to their relation. It measures nothing.

Each question has three answers: True, False, or None where the intervals don't decide.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from lesion.experiment.rules import Rules
from lesion.results.records import RelationName
from lesion.stats.intervals import Interval, around, difference, reach

# A figure for each of the two tasks.
ByTask = Mapping[str, Interval]


class Judged(NamedTuple):
    """Whether `common` units matter, which tasks have their `own`, and what follows from that.

    More items could close an open question only for the sets that are `in_doubt`: of the common
    units, and then of each task's own.
    """

    relation: RelationName
    common: bool | None
    own: dict[str, bool | None]
    double: bool | None
    in_doubt: list[bool]


def judge(shares: ByTask, both: ByTask, only: Mapping[str, ByTask], rules: Rules) -> Judged:
    """`both` has the losses without the common units, and `only` those without each task's own.

    >>> little, much = around(0.02, 0.05), around(0.9, 0.05)
    >>> only = {"a": {"a": much, "b": little}, "b": {"a": little, "b": much}}
    >>> found = judge({"a": little, "b": little}, {"a": much, "b": much}, only, Rules())
    >>> found.relation, found.own, found.double
    ('overlapping', {'a': True, 'b': True}, True)
    """

    def matters(loss: Interval) -> bool | None:
        return over(loss, rules.matters, rules)

    def has_own(task: str, other: str) -> bool | None:
        lost, harm = only[task][task], only[task][other]
        counted = around(rules.sparing * abs(harm["mean"]), rules.sparing * reach(harm))
        found = every([matters(lost), matters(difference(lost, counted))])
        is_mixed = lost["mean"] < rules.apart * abs(harm["mean"])
        return None if found and is_mixed else found

    one, other = shares
    # A set is read by what it does, and not by the effects for which it was chosen.
    harm_both = [every(map(matters, losses.values())) for losses in (both, *only.values())]
    common = some([*harm_both, *map(matters, shares.values())])
    own = {one: has_own(one, other), other: has_own(other, one)}
    as_one = [over(share, rules.one_skill, rules) for share in shares.values()]
    relation: RelationName = "unclear"
    match common, *own.values():
        case False, True, True:
            relation = "separate"
        case True, True, True:
            relation = "overlapping"
        case (True, True, False) | (True, False, True):
            relation = "nested"
        case True, False, False if every(as_one):
            relation = "shared"
    in_doubt = [
        (common is None and harms is None) or owns is None
        for harms, owns in zip(harm_both, [False, *own.values()], strict=True)
    ]
    return Judged(relation, common, own, every([*own.values(), opposite(some(as_one))]), in_doubt)


def over(figure: Interval, threshold: float, rules: Rules) -> bool | None:
    if figure["mean"] >= threshold:
        return True if figure["low"] > threshold - rules.doubt else None
    return False if figure["high"] < threshold + rules.doubt else None


def every(answers: Iterable[bool | None]) -> bool | None:
    given = set(answers)
    return False if False in given else None if None in given else True


def some(answers: Iterable[bool | None]) -> bool | None:
    return opposite(every(map(opposite, answers)))


def opposite(answer: bool | None) -> bool | None:
    return None if answer is None else not answer
