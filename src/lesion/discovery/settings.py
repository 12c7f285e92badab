"""The settings of a search."""

from typing import Annotated, Literal

from pydantic import Field

from lesion.value import Value

Positive = Annotated[float, Field(gt=0)]
Method = Literal["continuous", "hard-concrete", "attribution", "magnitude"]


class Search(Value):
    """How a mask is searched for. The defaults are meant to need no tuning.

    "attribution" and "magnitude" learn no gates, and use none of the other settings. With
    "continuous", a unit's gate is sigmoid(sharpness * score). Sharpness rises geometrically from
    the first to the second value of `sharpness`. `batch_size` counts items of each task. Units
    whose gradient is below `damping` times the largest one move more slowly; 0 gives plain Adam.
    """

    method: Method = "continuous"
    steps: int = Field(default=60, ge=1)
    batch_size: int = Field(default=24, ge=1)
    learning_rate: Positive = 0.1
    damping: float = Field(default=0.05, ge=0)
    initial_score: float = -1.0
    sharpness: tuple[Positive, Positive] = (3.0, 60.0)
