"""The settings of a run. The command line checks these before it imports torch."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field

from lesion.value import Count, Value

# Raise it whenever equal settings would give another result, so that no run resumes across that.
ALGORITHM = 9
MAX_TASKS = 16
MAX_SKILLS = 500
DEFAULT_ITEMS = 400
# Every pair of ten skills.
DEFAULT_JUDGED = 45

ObjectiveName = Literal["knockout", "keep"]
StandIn = Literal["twin", "mean", "zero"]
# Single weights are left out: a map would store their effects once for every skill.
MapUnit = Literal["neuron+head", "neuron", "head", "expert"]
RunUnit = Literal[MapUnit, "weight"]
Positive = Annotated[float, Field(gt=0)]
Method = Literal["auto", "refined", "continuous", "hard-concrete", "attribution", "magnitude"]
# These work against any stand-in. The others work against means.
BY_EFFECTS = ("auto", "refined")


class Search(Value):
    """How a mask is searched for. The defaults are meant to need no tuning.

    Parameters
    ----------
    method
        "auto" ranks units by integrated gradients, "attribution" by the plain gradient and
        "magnitude" by their weights. "continuous" and "hard-concrete" learn a gate for each unit.
        Where gates are needed, "auto" is "continuous". "refined" starts from the integrated
        gradients, counts a head as one unit, and learns a better order for the top ones.
    steps, batch_size
        The steps of learning, and the items of each task in one.
    learning_rate, damping
        Units whose gradient is below `damping` times the largest move more slowly; 0 is plain Adam.
    initial_score, sharpness
        A continuous gate is sigmoid(sharpness * score). Sharpness rises geometrically from its
        first value to its second.

    >>> Search(method="hard-concrete", steps=100).batch_size
    24
    """

    method: Method = "auto"
    steps: int = Field(default=60, ge=1)
    batch_size: int = Field(default=24, ge=1)
    learning_rate: Positive = 0.1
    damping: float = Field(default=0.05, ge=0)
    initial_score: float = -1.0
    sharpness: tuple[Positive, Positive] = (3.0, 60.0)


class Settings(Value):
    """`dissociate` explains these, and `skill_map` the last two, which only a map has."""

    unit: RunUnit = "neuron"
    objective: ObjectiveName = "knockout"
    size: int | float | None = None
    seed: int = Field(default=0, ge=0, lt=2**32)
    mask_seeds: int = Field(default=3, ge=2)
    search: Search = Search()
    ablation: StandIn = "zero"
    items: Count | None = None
    judged: int | None = Field(default=None, ge=0)

    @classmethod
    def chosen(
        cls, unit: RunUnit | None, ablation: StandIn | None, search: Search | None, **fields: Any
    ) -> Self:
        """From a caller's keywords. A method that works against means takes those."""
        search = search or Search()
        ablation = ablation or ("twin" if search.method in BY_EFFECTS else "mean")
        return cls(unit=unit or "neuron", ablation=ablation, search=search, **fields)
