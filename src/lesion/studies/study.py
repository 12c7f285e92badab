"""What a study is: settings, then trials, then a table and a summary."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lesion.report.page import Section
from lesion.runs.folder import Json
from lesion.runs.trials import Place, Results, Trial
from lesion.value import Value


@dataclass(frozen=True)
class Summary:
    headline: str
    table: list[Json]
    sections: Sequence[Section]
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Study:
    """`plan` names the trials that can run, given settings and the results so far. `check` fails
    early on what settings alone don't show, such as a model that can't be loaded."""

    name: str
    about: str
    presets: Mapping[str, Value]
    plan: Callable[[Any, Results], Iterable[Trial]]
    summarise: Callable[[Any, Results, Place], Summary]
    check: Callable[[Any], None] = lambda settings: None
