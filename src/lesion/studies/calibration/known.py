"""What was true against what was reported, for pairs of skills and for parts of composites."""

from collections.abc import Iterator, Mapping
from typing import Any, get_args

import pandas as pd

from lesion.report.figures import GroupedBars, grouped_bars
from lesion.report.page import Section, Summary, Table
from lesion.results.records import RelationName
from lesion.runs.trials import Trial
from lesion.studies.answers import AT_CHANCE, Parts
from lesion.studies.calibration.cases import (
    Divided,
    PlantedComposite,
    PlantedPair,
    ToyComposite,
    Truth,
    Worded,
)
from lesion.studies.calibration.lessons import DECOY
from lesion.studies.calibration.rates import rate

REVERSED, TOY = "nested the wrong way", "toy networks"

_RELATIONS = (*get_args(RelationName), REVERSED, AT_CHANCE)
_USES = ("used", "unused", "unclear", AT_CHANCE)
_JOINT = ("overlapping", "shared")
_ONE_SKILL = (_JOINT, ("separate", "nested"))
# For each truth, the answers that are right and those that are wrong. The rest decide nothing.
_MARKING: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "unrelated skills": (("separate",), ("nested", *_JOINT)),
    "one skill, two wordings": _ONE_SKILL,
    "one skill, divided": _ONE_SKILL,
    "planted apart": (("separate",), ("nested", *_JOINT)),
    "planted together": _ONE_SKILL,
    "planted one way": (("nested",), ("separate", REVERSED, *_JOINT)),
    "called part": (("used",), ("unused",)),
    "bypassed part": (("unused",), ("used",)),
    "decoy": (("unused",), ("used",)),
}


def on_cases(cases: Mapping[Trial, Any]) -> Summary:
    by_trial = [list(_rows(trial, found)) for trial, found in cases.items()]
    rows = [row for own in by_trial for row in own]
    left_out = f"Cases left out because their planting never took: {by_trial.count([])}."
    notes = [left_out] * ([] in by_trial)
    if not rows:
        return Summary("No case has an answer.", [], [], notes)
    table = pd.DataFrame(rows)
    rates = (
        f"{truth.capitalize()}: right {rate(own['right'])}, wrong {rate(own['wrong'])}."
        for truth, own in _by_truth(_marked(table))
    )
    return Summary(" ".join(rates), rows, findings(table), notes)


def _marked(table: pd.DataFrame) -> pd.DataFrame:
    """With the columns "right" and "wrong". A refusal is neither, and counts against both rates."""
    answers = list(zip(table["truth"], table["reported"], strict=True))
    return table.assign(
        right=[reported in _MARKING[truth][0] for truth, reported in answers],
        wrong=[reported in _MARKING[truth][1] for truth, reported in answers],
    )


def figure(table: pd.DataFrame) -> GroupedBars:
    truths = dict(_by_truth(_marked(table)))
    shares = {mark: [own[mark].mean() for own in truths.values()] for mark in ("right", "wrong")}
    labels = [f"{truth} ({len(own)})" for truth, own in truths.items()]
    return grouped_bars(labels, shares, "share of cases")


def findings(table: pd.DataFrame) -> list[Section]:
    of_pairs = table["truth"].isin(get_args(Truth))
    pairs, parts = _marked(table[of_pairs]), _marked(table[~of_pairs])
    sections = {
        "True relation against reported relation": (
            "Real skills of different kinds are unrelated. One skill is put in two wordings, or "
            "divided by something that is no part of it. Planted skills are taught to known "
            "neurons, and tested on nouns that the search never saw. Brackets are exact 95% "
            "intervals, which are too narrow where pairs share their tasks.",
            pairs,
            _RELATIONS,
        ),
        "True use against reported use": (
            "A composite calls two parts, or bypasses them by a route of its own. The model can "
            "also do a decoy, which the composite never needs.",
            parts,
            _USES,
        ),
    }
    return [
        Section(title, text, tables=[_counts(own, answers), _counts(own, answers, by_model=True)])
        for title, (text, own, answers) in sections.items()
        if len(own)
    ]


def _by_truth(table: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    return [(truth, own) for truth in _MARKING if len(own := table[table["truth"] == truth])]


def _counts(table: pd.DataFrame, answers: tuple[str, ...], by_model: bool = False) -> Table:
    rows = [
        [
            *(truth, model),
            *(int((own["reported"] == answer).sum()) for answer in answers),
            *(rate(own[mark], with_interval=not by_model) for mark in ("right", "wrong")),
        ]
        for truth, cases in _by_truth(table)
        for model, own in (cases.groupby("model", sort=False) if by_model else [("all", cases)])
    ]
    return Table(["truth", "model", *answers, "right", "wrong"], rows, "By model" * by_model)


def _rows(trial: Any, found: Any) -> Iterator[dict[str, Any]]:
    model = TOY if isinstance(trial, ToyComposite) else trial.model.spec.name
    rows = _parts(trial, found) if isinstance(found, Parts) else _pairs(trial, found)
    return ({"model": model, "seed": trial.seed, **row} for row in rows)


def _pairs(trial: Worded | Divided | PlantedPair, pairs: Any) -> Iterator[dict[str, Any]]:
    for pair in pairs:
        if (truth := trial.truth(pair)) is None:
            continue
        backwards = truth == "planted one way" and pair.dependent == pair.tasks[0]
        figures = {
            f"{name}_{side}": value
            for name in ("size", "own_loss", "other_loss")
            for side, value in enumerate(getattr(pair, name), start=1)
        }
        yield {
            "truth": truth,
            "reported": REVERSED if backwards else pair.relation,
            **dict(zip(("task_1", "task_2"), pair.tasks, strict=True)),
            "dependent": pair.dependent,
            "measured": pair.measured,
            "likeness": pair.likeness,
            **figures,
        }


def _parts(trial: PlantedComposite | ToyComposite, found: Parts) -> Iterator[dict[str, Any]]:
    truth = "called part" if trial.route == "built from parts" else "bypassed part"
    for name in ("a", "b", DECOY) if found.refusal else found.parts:
        row = {"truth": "decoy" if name == DECOY else truth, "reported": AT_CHANCE, "task_1": name}
        if part := found.parts.get(name):
            yield row | {
                "reported": part.use,
                "likeness": part.likeness,
                "size_1": part.size,
                "own_loss_1": part.own_loss["mean"],
                "other_loss_1": part.loss["mean"],
            }
        else:
            yield row
