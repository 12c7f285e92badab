"""The rates of right and wrong verdicts, as a report."""

from collections.abc import Mapping
from typing import get_args

import pandas as pd
from scipy import stats

from lesion.report import figures
from lesion.report.page import Section, Summary, Table
from lesion.results.records import RelationName
from lesion.studies.calibration.families import FAMILIES, SIDES
from lesion.studies.calibration.pretrained import APART, NOT_PLANTED, Case, Pretrained
from lesion.studies.calibration.trials import VARIANTS, Examine, Examined


def is_false_positive(answer: str, verdict: str) -> bool:
    """Where one task really can be knocked out alone, `single` is no mistake."""
    return verdict == "double" or (verdict == "single" and answer == "none")


def on_models(cases: Mapping[Pretrained, Case]) -> Summary:
    rows = [
        {"model": trial.model.spec.name, "kind": trial.kind, "seed": trial.seed, **dict(found)}
        for trial, found in cases.items()
    ]
    table = pd.DataFrame(rows).loc[lambda every: every["verdict"] != NOT_PLANTED]
    left_out = f"Cases left out because their planting never took: {len(rows) - len(table)}."
    notes = [left_out] * (len(table) < len(rows))

    def flags(cases: pd.DataFrame) -> dict[str, pd.Series]:
        one, apart = cases[cases["kind"] != APART], cases[cases["kind"] == APART]
        return {
            "one skill called double or separate": (one["verdict"] == "double")
            | (one["relation"] == "separate"),
            "one skill called single": one["verdict"] == "single",
            "one skill with a definite relation": one["relation"] != "unclear",
            "planted apart called separate": apart["relation"] == "separate",
        }

    by_model = {"all": table, **dict(list(table.groupby("model", sort=False)))}
    rates = [
        [name, *(_rate(flags(own)[name], with_interval=True) for own in by_model.values())]
        for name in flags(table)
    ]
    relations = get_args(RelationName)
    kinds = [
        [kind, *(int((own["relation"] == relation).sum()) for relation in relations)]
        for kind, own in table.groupby("kind")
    ]
    found = (f"{name} {_rate(own)}" for name, own in flags(table).items() if len(own))
    section = Section(
        "On pretrained models",
        "One skill is divided into two tasks by something that is no part of it, or taught to one "
        "set of neurons in two vocabularies. Two skills are planted apart by teaching each to "
        "neurons of its own. Brackets are exact 95% intervals.",
        tables=[Table(["rate", *by_model], rates), Table(["case", *relations], kinds)],
    )
    return Summary(f"Pretrained models: {', '.join(found) or 'no case'}.", rows, [section], notes)


def on_networks(networks: Mapping[Examine, Examined]) -> Summary:
    rows = []
    for trial, found in networks.items():
        family = FAMILIES[trial.family]
        side = SIDES[family.answer]
        rows.append(
            {
                **trial.model_dump(include={"variant", "family", "shape", "seed"}),
                "side": side,
                "answer_holds": VARIANTS[trial.variant].unit in family.units,
                "false_positive": is_false_positive(family.answer, found.verdict)
                if side == "not modular"
                else None,
                "found": found.verdict == "double" if side == "modular" else None,
                **dict(found),
            }
        )
    table = pd.DataFrame(rows)
    first = table[table["variant"] == table["variant"][0]]
    headline = (
        f"Toy networks, variant '{table['variant'][0]}': false positives "
        f"{_rate(first['false_positive'])}, power {_rate(first['found'])}, "
        f"coverage {_rate(first['covered'])}."
    )
    return Summary(headline, rows, [_rates(table), _by_family(table), _subnetwork_test(table)])


def _rate(flags: pd.Series, with_interval: bool = False) -> str | None:
    known = flags.dropna().astype(bool)
    if known.empty:
        return None
    rate = f"{known.mean():.1%} ({known.sum()}/{len(known)})"
    low, high = stats.binomtest(int(known.sum()), len(known)).proportion_ci()
    return f"{rate} [{low:.0%}, {high:.0%}]" if with_interval else rate


def _rates(table: pd.DataFrame) -> Section:
    rows = []
    for variant, own in table.groupby("variant", sort=False):
        modular = own[own["side"] == "modular"]
        rates = [
            _rate(own[column], with_interval=True)
            for column in ("false_positive", "found", "covered")
        ]
        recovery = [modular[column].astype(float).mean() for column in ("precision", "recall")]
        rows.append([variant, *rates, *recovery])
    return Section(
        "On toy networks",
        "A false positive is `double` on a network that isn't modular, or `single` where neither "
        "task can be knocked out alone. Power is `double` on a modular one. Coverage is how often "
        "both tasks' intervals hold the selectivity that their masks have on 1,500 fresh items. "
        "Precision and recall compare the knockouts with the planted neurons. Brackets are exact "
        "95% intervals. Variants on weights also count the families whose answer is known for "
        "neurons only.",
        tables=[
            Table(["variant", "false positives", "power", "coverage", "precision", "recall"], rows)
        ],
    )


def _by_family(table: pd.DataFrame) -> Section:
    tables, verdicts = [], ["double", "single", "none", "inconclusive", "at chance"]
    for variant, own in table.groupby("variant", sort=False):
        rows = [
            [
                *(name, FAMILIES[name].answer, bool(runs["answer_holds"].all())),
                *(int((runs["verdict"] == verdict).sum()) for verdict in verdicts),
                runs["selectivity"].astype(float).mean(),
            ]
            for name, runs in own.groupby("family", sort=False)
        ]
        columns = ["family", "answer", "holds for this unit", *verdicts, "mean selectivity"]
        tables.append(Table(columns, rows, f"Variant '{variant}'"))
    doubles = (
        (table["verdict"] == "double").groupby([table["family"], table["variant"]]).mean().unstack()
    )
    doubles = doubles.reindex([name for name in FAMILIES if name in doubles.index])
    shown = {
        name: doubles[name].tolist()
        for name in ("default", "weights", "published")
        if name in doubles
    }
    drawn = (
        [figures.grouped_bars(list(doubles.index), shown, "share called double")] if shown else []
    )
    return Section("Verdicts by family", figures=drawn, tables=tables)


def _subnetwork_test(table: pd.DataFrame) -> Section:
    tested = table.dropna(subset="subnetwork_test").groupby(["variant", "family"], sort=False)
    rows = [[*key, _rate(runs["subnetwork_test"])] for key, runs in tested]
    return Section(
        "The published subnetwork test alone",
        "How often each task has a subnetwork that does it and not the other, with no ablation.",
        tables=[Table(["variant", "family", "passes"], rows)],
        folded=True,
    )
