"""Every threshold that a finding rests on. Each one's sentence goes into a report's Methods."""

from typing import Any

from pydantic import Field

from lesion.results.records import Rule
from lesion.value import Value

_OF_A_MAP = ("half_look", "estimated", "audited", "surface")


def _rule(value: float, sentence: str) -> Any:
    return Field(default=value, description=sentence)


class Rules(Value):
    """In the order in which a run applies them.

    >>> Rules().stated()["least_groups"].text
    'A task needs 25 independent groups of items, since fewer give no trustworthy interval.'
    """

    least_groups: int = _rule(
        25, "A task needs {} independent groups of items, since fewer give no trustworthy interval."
    )
    above_chance: float = _rule(
        0.1,
        "The intact model's accuracy must surely cover {:.0%} of the way from chance to 1, and its "
        "mean margin must surely be above the floor, or there is no skill to remove.",
    )
    twin_swing: float = _rule(
        0.5,
        "A twin is the same item with the input of another that has another answer. Where twins "
        "are asked for and take {:.0%} of the mean margin, a removed unit takes its value on the "
        "twin, and the twins' margin is the floor. Otherwise it takes its mean on that task, or "
        "zero, and the floor is 0. A loss of margin is a share of the way to the floor.",
    )
    ranked_items: int = _rule(
        192,
        "Items are dealt into folds by their group, and each fold is tested with units that were "
        "ranked on the others. A unit's effect is its integrated gradient between the stand-in and "
        "the item, on up to {} items. By default units rank by their effect, shrunk by its noise "
        "and divided by the square root of their number of features.",
    )
    curve_items: int = _rule(48, "Curves over size and controls are measured on {} items.")
    knocks_out: float = _rule(
        0.75,
        "Unless its size is given, a knockout is as many of a task's top units as take {:.0%} of "
        "its margin in the other folds. The last of a margin yields to any disturbance.",
    )
    gone: float = _rule(
        0.97,
        "A verdict's saved mask has means and no twins. It is doubled until its damage is as large "
        "as that, or {:.0%} of the margin is gone.",
    )
    enough: float = _rule(
        0.8,
        "Units are enough if, put back alone, they regain {:.0%} of the margin and overshoot it by "
        "no more than they may fall short.",
    )
    most_items: int = _rule(
        1024,
        "A knockout is scored on twice the items of a curve, and on up to {} if its interval still "
        "holds a threshold that matters. Intervals are 95% t intervals over the groups, with "
        "recurring answers weighted equally. Each decision is one-sided, so both looks err at most "
        "5% of the time.",
    )
    works: float = _rule(
        0.25, "A knockout counts only if it surely takes {:.0%} of its own task's margin."
    )
    crosses: float = _rule(
        0.25,
        "Its crossing is another task's loss over its own. It crosses, or a composite uses it, if "
        "that is surely over {}, and more than as many random units do.",
    )
    spares: float = _rule(
        0.5, "It spares the other task if its crossing is under that, and surely within {} of 0."
    )
    first_choices: float = _rule(
        0.25,
        "Where the model's likeliest token is right on {:.0%} of a task's items, a knockout spares "
        "the task only if that rate falls by less than the crossing that is allowed.",
    )
    unlike: float = _rule(
        0.1,
        "Likeness is the cosine between two tasks' effects on different groups of items, without "
        "the heads where there are neurons. Under {}, a crossing shows only a fragile task.",
    )
    alike: float = _rule(
        0.55,
        "From a likeness of {}, the same units carry both tasks, so they are never separate or "
        "nested. Below it, heads that both need are taken only to move their words: such tasks are "
        "separate if each has a knockout, blind or not, surely under the bound for sparing.",
    )
    carries_over: float = _rule(
        0.5,
        "A knockout carries over to another wording, other items or another stand-in if it does "
        "{:.0%} as much there.",
    )

    half_look: float = _rule(
        1.3,
        "On a map, a knockout is first scored on half as many items of another task, and on no "
        "more if its interval would hold no threshold even at {} times the width.",
    )
    estimated: float = _rule(
        0.1,
        "On a map, a loss between tasks that are not alike is only estimated from their effects "
        "if that is under {}. Groups are average-linkage clusters whose mutual loss crosses.",
    )
    audited: int = _rule(
        60, "Of such cells, {} are drawn and measured, and their errors give the others' intervals."
    )
    surface: float = _rule(
        0.75,
        "A group is flagged if its tasks' words and answers predict {:.0%} of its mutual loss.",
    )

    def stated(self, for_a_map: bool = False) -> dict[str, Rule]:
        fields = type(self).model_fields
        return {
            name: Rule(value=value, text=str(fields[name].description).format(value))
            for name, value in self
            if for_a_map or name not in _OF_A_MAP
        }
