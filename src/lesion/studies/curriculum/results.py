"""What the curriculum's trials find."""

from lesion.results.records import RelationName, Verdict
from lesion.value import Value


class Curves(Value):
    """One seed's validation scores at each check. The loss is that of the newest operation.

    The second phase adds the accuracy on products a·b: on all, and by whether b·a was trained on.
    """

    step: tuple[int, ...]
    addition: tuple[float, ...]
    loss: tuple[float, ...]
    multiplication: tuple[float, ...] = ()
    mirror_trained: tuple[float, ...] = ()
    mirror_unseen: tuple[float, ...] = ()


class Graph(Value):
    """Means over the attention matrices, which are square and so compare with each other."""

    second_singular_value: float
    margin: float
    isolated_per_block: float


class FirstPhase(Value):
    """One entry for each seed."""

    curves: tuple[Curves, ...]
    graphs: tuple[Graph, ...]


class SecondPhase(Value):
    """One entry for each seed."""

    curves: tuple[Curves, ...]


class Separation(Value):
    """What `dissociate` says of sums against products, with each one's mean selectivity."""

    verdict: Verdict
    relation: RelationName
    selectivity: dict[str, float]
