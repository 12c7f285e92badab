"""The records of a result. Each is stored in `result.json` under the names of its fields.

An interval is a mapping with `mean`, `low` and `high`. A field is None or empty where a run didn't
measure it.
"""

from typing import Literal

from pydantic import Field

from lesion.results.settings import StandIn
from lesion.stats.intervals import Interval
from lesion.value import Value

Verdict = Literal["double", "single", "none", "inconclusive"]
RelationName = Literal["separate", "nested", "overlapping", "shared", "unclear"]
Use = Literal["used", "unused", "unclear"]


class Rule(Value):
    """A sentence of a run's Methods, and the threshold that it states, if any."""

    value: float | None = None
    text: str


class ModelInfo(Value):
    """`searched` is the share of the model's units of this kind that lie in the sites."""

    name: str
    parameters: int
    sha256: str
    searched: float | None = None


class Place(Value):
    """A site's short name, such as "L9", and the kind of its units."""

    label: str
    unit: str


class Baseline(Value):
    """The intact model on one task.

    Attributes
    ----------
    accuracy, chance, items, above_chance
        How well it does on so many items, and whether that is clearly a skill.
    stand_in, no_twins, without_twin
        What a removed unit took; why that wasn't a twin's value; or how many items were left out
        of the knockouts for lack of a twin.
    margin, floor
        The mean margin, and that on the twins.
    shown, shown_twin, wordings
        An item as the model read it, its twin, and the number of the task's templates.
    answers_lie_one_way
        Whether a mere preference for some answers would do the task.
    by_endings
        Whether every figure of the task is of the endings that its whole sentences share.
    """

    chance: float
    accuracy: Interval
    items: int
    above_chance: bool = True
    stand_in: StandIn | None = None
    no_twins: str | None = None
    without_twin: int = 0
    margin: float | None = None
    floor: float | None = None
    shown: str | None = None
    shown_twin: str | None = None
    wordings: int | None = None
    answers_lie_one_way: bool = False
    by_endings: bool = False


class Said(Value):
    """The model's first choice of token for one item of a `task`, `intact` and under a knockout."""

    task: str
    text: str
    right: str
    intact: str
    ablated: str


class UnitExample(Value):
    """An item on which one unit matters: its margin with and without that unit alone, and the
    `token` at which it matters most."""

    unit: str
    item: int
    text: str
    intact: float
    ablated: float
    token: str | None = None


class Collateral(Value):
    """The mean loss on general data, and its change under the saved mask. Except for copying, it
    also has that under `random` ones."""

    intact: float
    change: Interval
    random: float | None = None


class Overlap(Value):
    """Intersection over union of the removed units of two `tasks`, or of one task's folds, and its
    level for random masks of those sizes."""

    tasks: list[str]
    shared: int
    iou: float | None
    chance: float | None


class Knockout(Value):
    """What a run knows of one task's units, beside the cells.

    Attributes
    ----------
    sizes, kinds
        The knockout's size in each fold, and the share of its effect in each kind of unit.
    reach
        The most units that the task's shares and relations speak of.
    needed_size, enough_size
        The sizes at which necessity and sufficiency reach 80%, if they do.
    separable
        Whether the task can be knocked out while all others survive.
    size, by_site
        The size of its saved mask, in all and at each site.
    examples, said
        What its leading units respond to, and what a language model says without them.
    collateral, copying
        What the saved mask costs: in loss on general data, and in wrong answers when a language
        model is to repeat a list of words.
    """

    sizes: list[int]
    kinds: dict[str, float] | None = None
    reach: int | None = None
    needed_size: int | None = None
    enough_size: int | None = None
    separable: bool = False
    size: int
    by_site: dict[str, int]
    examples: list[UnitExample] = Field(default_factory=list)
    said: list[Said] = Field(default_factory=list)
    collateral: Collateral | None = None
    copying: Collateral | None = None


class Relation(Value):
    """How two `tasks` relate.

    Attributes
    ----------
    shares
        For each task, how much of it goes with the other's units.
    measured, linked
        Whether both shares were measured and not only estimated, and whether either matters.
    relation, sentence, reasons
        The word, where its knockouts were run; the finding in full; and what stands in the way of a
        word, or of a double dissociation.
    common, own, double
        Whether common units matter, whether each task has its own, and whether that makes a double
        dissociation. None is undecided.
    dependent
        In a nested pair, the task that needs the other's units as well as its own.
    common_units
        The names of the common units, the best first.
    likeness, surface
        The cosine between the tasks' effects; and on a map, the geometric mean of their shares as
        common words and answers predict it. Neither decides anything. The cosine is corrected for
        noise, and is None where a task's effects are mostly noise.
    use, specific
        Where the second task is a composite: whether it uses the first, and whether removing that
        part brings its own error and spares the others.
    """

    tasks: list[str]
    shares: dict[str, Interval] = Field(default_factory=dict)
    measured: bool = True
    linked: bool | None = None
    relation: RelationName | None = None
    sentence: str = ""
    reasons: list[str] = Field(default_factory=list)
    common: bool | None = None
    own: dict[str, bool | None] = Field(default_factory=dict)
    double: bool = False
    dependent: str | None = None
    common_units: list[str] = Field(default_factory=list)
    likeness: float | None = None
    surface: float | None = None
    use: Use | None = None
    specific: bool | None = None


class Group(Value):
    """Skills that go with each other's units.

    `within` is the mean share between them, and `beyond` that of other skills. `stability` is 1 if
    every resample gives the same group. `surface` is how much of their shares their words and
    answers predict. `units` are in at least half of their knockouts, and two or more; `by_site`
    counts those.
    """

    skills: list[str]
    within: float
    beyond: float | None
    stability: float
    surface: float | None
    explained_by_surface: bool
    units: list[str]
    by_site: dict[str, int]


class EstimateError(Value):
    """How far estimates were off in so many `cells` that were then measured.

    `typical` is the root mean square, 95% were within `reach`, and so many proved to be `links`.
    """

    cells: int
    typical: float
    reach: float
    links: int
