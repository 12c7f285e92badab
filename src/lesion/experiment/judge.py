"""From the evidence about two tasks to their relation. It measures nothing."""

from dataclasses import dataclass
from typing import NamedTuple

from lesion.experiment.rules import Rules
from lesion.results.records import RelationName
from lesion.stats.bootstrap import Interval
from lesion.stats.shares import quotient


@dataclass(frozen=True)
class Blow:
    """A knockout's loss of margin in its `own` task and in the `other`, and that of `random` units.

    `first` has the rates of right first choices in the other task, before and after.
    """

    own: Interval
    other: Interval
    random: float | None = None
    first: tuple[float, float] | None = None

    def crossing(self, rules: Rules) -> Interval:
        return quotient(self.other, self.own, rules.works)

    def works(self, rules: Rules) -> bool:
        return self.own["low"] > rules.works

    def collapses(self, rules: Rules) -> bool:
        before, after = self.first or (0, 0)
        return before >= rules.first_choices and after < (1 - rules.spares) * before

    def spares(self, rules: Rules, below: float | None = None) -> bool:
        small = self.crossing(rules)["high"] < (below or rules.spares)
        return self.works(rules) and small and not self.collapses(rules)

    def crosses(self, rules: Rules) -> bool:
        beyond_random = self.other["low"] > (self.random or 0)
        return self.crossing(rules)["low"] > rules.crosses and beyond_random

    def undecided(self, rules: Rules) -> bool:
        """Whether more items could move it to the other side of a threshold."""
        crossing = self.crossing(rules)
        return any(
            crossing["low"] <= at <= crossing["high"] for at in (rules.crosses, rules.spares)
        )


@dataclass(frozen=True)
class Side:
    """One task's `blind` knockout, and its `sparing` one if it has been found."""

    task: str
    blind: Blow
    sparing: Blow | None = None
    one_way: bool = False

    def spares(self, rules: Rules) -> bool:
        return self.blind.spares(rules) or bool(self.sparing and self.sparing.spares(rules))


class Judged(NamedTuple):
    relation: RelationName
    reasons: tuple[str, ...] = ()
    dependent: str | None = None


def judge(sides: tuple[Side, Side], likeness: float, rules: Rules) -> Judged:
    """`reasons` say what stands in the way of "separate".

    >>> sure = lambda mean: {"mean": mean, "low": mean - 0.05, "high": mean + 0.05}
    >>> sides = Side("a", Blow(sure(0.8), sure(0.0))), Side("b", Blow(sure(0.8), sure(0.1)))
    >>> judge(sides, 0.05, Rules()).relation
    'separate'
    """
    if flaws := tuple(filter(None, (flaw(s.task, s.one_way, s.blind.own, rules) for s in sides))):
        return Judged("unclear", flaws)
    pairs = [(sides[0], sides[1]), (sides[1], sides[0])]
    own = [side.task for side in sides if side.spares(rules)]
    reasons = tuple(
        _harm(side, other.task, rules)
        for side, other in pairs
        if not side.blind.spares(rules, rules.crosses)
    )
    if likeness < rules.unlike:
        return Judged("separate") if len(own) == 2 else _unlike(pairs, likeness, rules)
    alike = likeness >= rules.alike
    crossing = [side.task for side in sides if side.blind.crosses(rules)]
    if not reasons and not alike:
        return Judged("separate")
    if len(own) == 1 and not alike and set(crossing) - set(own):
        return Judged("nested", reasons, own[0])
    if len(crossing) == 2 and len(own) < 2:
        return Judged("shared", reasons)
    if crossing and own:
        return Judged("overlapping", reasons)
    advice = (
        f"The same units carry both tasks in part (likeness {likeness:.2f}), yet the knockouts "
        "don't surely cross. More items, or a larger `size`, may settle it."
    )
    return Judged("unclear", (*reasons, advice))


def flaw(task: str, one_way: bool, own: Interval | None, rules: Rules) -> str | None:
    """Why a task's knockout, with this loss to its `own` margin, can show nothing."""
    if one_way:
        return (
            f"The right answers of {task} lie one way, so a mere shift of preference looks like "
            "losing the skill. Add items in which its wrong answers are right, or give twins."
        )
    if own and own["low"] <= rules.works:
        return (
            f"The knockout of {task} does no sure damage to it on unseen items: it takes "
            f"{_spelled(own)} of its margin. Try more items, other sites or another unit."
        )
    return None


def _harm(side: Side, other: str, rules: Rules) -> str:
    if side.blind.collapses(rules) and side.blind.first:
        before, after = side.blind.first
        return (
            f"Without the units of {side.task}, the model's first choice for {other} is right on "
            f"{after:.0%} of the items, down from {before:.0%}."
        )
    crossing = _spelled(side.blind.crossing(rules))
    return f"The knockout of {side.task} costs {other} {crossing} of what it costs {side.task}."


def _unlike(pairs: list[tuple[Side, Side]], likeness: float, rules: Rules) -> Judged:
    failing = [(side, other) for side, other in pairs if not side.spares(rules)]
    close = all(side.blind.crossing(rules)["mean"] < rules.spares for side, _ in failing)
    advice = (
        "More items may show that they are separate."
        if close and not any(side.blind.collapses(rules) for side, _ in failing)
        else "So the units that both need may only carry what any task reads, as heads that move "
        "words do. Choose one `unit` to see the relation in that kind alone."
    )
    reasons = [_harm(side, other.task, rules) for side, other in failing]
    return Judged("unclear", (*reasons, f"Their effects are unlike ({likeness:z.2f}). {advice}"))


def _spelled(interval: Interval) -> str:
    return "{mean:z.2f} ({low:z.2f} to {high:z.2f})".format(**interval)
