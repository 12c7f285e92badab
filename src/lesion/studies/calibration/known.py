"""What was true against what was reported, for pairs of skills and for parts of composites."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, get_args

import pandas as pd
from scipy import stats

from lesion.report.figures import GroupedBars, grouped_bars
from lesion.report.page import Section, Summary, Table
from lesion.results.records import RelationName
from lesion.runs.trials import Trial
from lesion.stats.intervals import reach
from lesion.studies.answers import AT_CHANCE, Pair, Parts
from lesion.studies.calibration.cases import Truth
from lesion.studies.calibration.rates import rate

REVERSED, TOY = "nested the wrong way", "toy networks"
_RELATIONS = (*get_args(RelationName), REVERSED, AT_CHANCE)
_USES = ("used", "unused", "unclear", AT_CHANCE)
_DIFFERENT, _ONE_SKILL = (
    "skills of different kinds",
    ("one skill, two wordings", "one skill, divided"),
)
_TOGETHER = ("nested", "overlapping", "shared")
# For each truth, the answers that are right. All others but "unclear" and a refusal are wrong.
# One skill can have units for its own words. Skills that sound unrelated have no known answer.
_RIGHT: dict[str, tuple[str, ...]] = {
    _DIFFERENT: (),
    **dict.fromkeys((*_ONE_SKILL, "planted together"), _TOGETHER),
    "planted apart": ("separate",),
    "planted one way": ("nested",),
    "planted one way, amplified": ("nested", "overlapping"),
    "common core, planted": ("overlapping",),
    "common core, trained": ("overlapping",),
    "programs side by side": ("separate",),
    "programs with one subroutine": ("overlapping",),
    "a program on top of another": ("nested",),
    **dict.fromkeys(("called part", "a wide core", "a seldom used part"), ("used",)),
    **dict.fromkeys(("bypassed part", "decoy", "decoy, on few items"), ("unused",)),
}
_ONE_WAY = ("planted one way", "planted one way, amplified", "a program on top of another")
# These best divide one skill from different kinds, among the skills on which the rules were set.
_LIKENESS, _OVERLAP = 0.5, 0.2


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
        if _RIGHT[truth]
    )
    return Summary(" ".join(rates) or "No case has a known answer.", rows, findings(table), notes)


def _marked(table: pd.DataFrame) -> pd.DataFrame:
    """With the columns "right" and "wrong". A refusal is neither, and counts against both rates."""
    known = table["truth"] != _DIFFERENT
    right = pd.Series(
        [row.reported in _RIGHT[row.truth] for row in table.itertuples()], table.index
    )
    if "double" in table:  # One skill is no double dissociation, whatever its word.
        right &= ~(
            table["truth"].isin([*_ONE_SKILL, "planted together"]) & table["double"].eq(True)
        )
    wrong = ~right & ~table["reported"].isin(["unclear", AT_CHANCE])
    return table.assign(right=right.where(known), wrong=wrong.where(known))


def figure(table: pd.DataFrame) -> GroupedBars:
    truths = {truth: own for truth, own in _by_truth(_marked(table)) if _RIGHT[truth]}
    shares = {mark: [own[mark].mean() for own in truths.values()] for mark in ("right", "wrong")}
    labels = [f"{truth} ({len(own)})" for truth, own in truths.items()]
    return grouped_bars(labels, shares, "share of cases")


def findings(table: pd.DataFrame) -> list[Section]:
    of_pairs = table["truth"].isin(get_args(Truth))
    pairs, parts, sections = _marked(table[of_pairs]), _marked(table[~of_pairs]), []
    if len(pairs):
        text = (
            "Brackets are exact 95% intervals, which are too narrow where pairs share their tasks. "
            f"The last columns count the pairs that a cosine of {_LIKENESS} between their effects, "
            f"or an overlap of {_OVERLAP} between their top units, would put together."
        )
        tables = [_counts(pairs, _RELATIONS, _beside_the_field), _by_model(pairs, _RELATIONS)]
        sections.append(Section("How a pair was made, and its word", text, tables=tables))
    if {_DIFFERENT, *_ONE_SKILL} <= set(pairs["truth"]):
        sections.append(_telling_apart(pairs))
    if len(parts):
        text = (
            "A composite calls two parts, or bypasses them by a route of its own. The model can "
            "also do a decoy, which the composite never needs."
        )
        tables = [_counts(parts, _USES, lambda _: {}), _by_model(parts, _USES)]
        sections.append(Section("True use against reported use", text, tables=tables))
    return sections


def _telling_apart(pairs: pd.DataFrame) -> Section:
    pairs = pairs.assign(share=pairs[["shares_1", "shares_2"]].mean(axis=1)).dropna(subset="share")
    one, different = pairs[pairs["truth"].isin(_ONE_SKILL)], pairs[pairs["truth"] == _DIFFERENT]
    rows = [
        [
            measure,
            f"{_area_under_curve(one[measure], different[measure]):.3f}",
            *(one[measure].min(), different[measure].max()),
            *(int(one[measure].count()), int(different[measure].count())),
        ]
        for measure in ("share", "likeness", "overlap")
    ]
    columns = ["measure", "AUC", "least for one skill", "most for different kinds"]
    columns += ["pairs of one skill", "pairs of different kinds"]
    text = "A pair's share is the mean of its two. A task that is too noisy has no likeness."
    return Section("Telling one skill from two", text, tables=[Table(columns, rows)])


def _area_under_curve(high: pd.Series, low: pd.Series) -> float:
    """The chance that one of `high` is above one of `low`."""
    high, low = high.dropna(), low.dropna()
    if high.empty or low.empty:
        return float("nan")
    return stats.mannwhitneyu(high, low).statistic / (len(high) * len(low))


def _by_truth(table: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    return [(truth, own) for truth in _RIGHT if len(own := table[table["truth"] == truth])]


def _beside_the_field(cases: pd.DataFrame) -> dict[str, int]:
    figures = cases.reindex(columns=["double", "likeness", "overlap"])
    return {
        "double": int(figures["double"].eq(True).sum()),
        "together by cosine": int((figures["likeness"] >= _LIKENESS).sum()),
        "together by overlap": int((figures["overlap"] >= _OVERLAP).sum()),
    }


def _counts(
    table: pd.DataFrame, answers: tuple[str, ...], more: Callable[[pd.DataFrame], dict[str, int]]
) -> Table:
    rows = [
        [
            *(truth, *_tally(own, answers)),
            *(rate(own[mark], with_interval=True) for mark in ("right", "wrong")),
            *more(own).values(),
        ]
        for truth, own in _by_truth(table)
    ]
    return Table(["truth", *answers, "right", "wrong", *more(table)], rows)


def _by_model(table: pd.DataFrame, answers: tuple[str, ...]) -> Table:
    rows = [
        [truth, model, *_tally(own, answers)]
        for truth, cases in _by_truth(table)
        for model, own in cases.groupby("model", sort=False)
    ]
    return Table(["truth", "model", *answers], rows, "By model")


def _tally(cases: pd.DataFrame, answers: tuple[str, ...]) -> list[int]:
    return [int((cases["reported"] == answer).sum()) for answer in answers]


def _rows(trial: Any, found: Any) -> Iterator[dict[str, Any]]:
    model = trial.model.spec.name if hasattr(trial, "model") else TOY
    rows = _parts(trial, found) if isinstance(found, Parts) else _pairs(trial, found)
    case = {"case": trial.label} if model == TOY else {}
    return ({"model": model, "seed": trial.seed, **case, **row} for row in rows)


def _pairs(trial: Any, pairs: list[Pair]) -> Iterator[dict[str, Any]]:
    for pair in pairs:
        if (truth := trial.truth(pair)) is None:
            continue
        backwards = truth in _ONE_WAY and pair.dependent == pair.tasks[0]
        figures = {
            f"{name}_{side}{suffix}": value
            for name in ("shares", "both", "own", "other")
            for side, interval in enumerate(getattr(pair, name), start=1)
            for suffix, value in (("", interval["mean"]), ("_reach", reach(interval)))
        }
        yield {
            "truth": truth,
            "reported": REVERSED if backwards else pair.relation,
            **dict(zip(("task_1", "task_2"), pair.tasks, strict=True)),
            **pair.model_dump(include={"dependent", "double", "likeness", "overlap"}),
            **figures,
        }


def _parts(trial: Any, found: Parts) -> Iterator[dict[str, Any]]:
    for name in found.asked:
        row = {"truth": trial.truth(name), "reported": AT_CHANCE, "task_1": name}
        if part := found.parts.get(name):
            row |= {"reported": part.use, "likeness": part.likeness}
            row |= {"own_1": part.own_loss["mean"], "other_1": part.loss["mean"]}
        yield row
