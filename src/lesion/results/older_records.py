"""The parts of a verdict that only runs of format 1 and 2 have."""

from lesion.value import Value


class Cut(Value):
    """One size that was tried, with its `damage` to each task, in the order of the tasks."""

    size: int
    damage: list[float]
    merit: float | None = None


class Shift(Value):
    """On the `share` of items whose answers recur: the `damage`, and the `lasting` damage that is
    left once any common shift between the answers is undone."""

    share: float
    damage: float
    lasting: float


class Gates(Value):
    """The target's accuracy under a search's last gates, and under those gates rounded."""

    soft: float
    hard: float
    moved: bool


class RandomBand(Value):
    """The damage of random masks of one size, by draw and task."""

    size: int
    damage: list[list[float]]
