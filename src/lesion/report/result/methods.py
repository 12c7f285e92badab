"""The end of a result's page: its settings, a paragraph for a paper, and how to repeat it."""

from collections.abc import Iterator

from lesion.errors import listed
from lesion.report import references
from lesion.report.commands import repeating
from lesion.report.page import Methods, Section, Table, key_values
from lesion.report.result.knockouts import saved_sizes
from lesion.report.words import FEW_TASKS, STAND_INS, noun, plural
from lesion.results.expected import expected_of
from lesion.results.result import RunResult
from lesion.stats.partitions import SHUFFLES

_NOT_WORDING = ("columns", "task_column", "items")


def settings(result: RunResult) -> Section:
    described = result.model_dump(include={"settings", "model", "provenance"})
    for name in ("source", "tasks", "superseded"):  # The page has them elsewhere.
        described["provenance"].pop(name, None)
    described["rules"] = {n: f"{r.value:g}" for n, r in result.rules.items() if r.value is not None}
    tables = [
        Table(["setting", "value"], key_values(described)),
        Table(["site", "units"], [list(site) for site in result.sites.items()]),
    ]
    return Section("Settings and versions", tables=tables)


def methods(result: RunResult) -> Methods:
    text = " ".join(
        [*_subject(result), *(rule.text for rule in result.rules.values()), *_done(result)]
    )
    cited = [paper for words, paper in references.METHODS.items() if words in text]
    return Methods(
        text.strip(), [references.software(result.provenance), *cited], repeating(result)
    )


def _subject(result: RunResult) -> Iterator[str]:
    model, settings, source = result.model, result.settings, result.provenance.get("source")
    revision = source and source["model"].get("revision")
    counts = result.items["task"].value_counts()
    tasks = [f"{name} ({counts.get(name, 0):,} items)" for name in result.baselines]
    yield (
        f"We used lesion {result.provenance['lesion']} (seed {settings.seed}) on "
        f"{listed(tasks) if len(tasks) <= 2 * FEW_TASKS else f'{len(tasks)} tasks'} in "
        f"{model.name}{f' at revision {revision}' if revision else ''} ({model.parameters:,} "
        "parameters)."
    )
    options = source["tasks"][0].get("options", {}) if source else {}
    if wording := [f"{name} = {v!r}" for name, v in options.items() if name not in _NOT_WORDING]:
        yield f"Items were scored with {listed(wording)}."
    partly = model.searched is not None and model.searched < 1
    yield (
        f"Masks ranged over {sum(result.sites.values()):,} {plural(settings.unit)}"
        + (f", which are {model.searched:.1%} of the model's." if partly else ".")
    )
    yield _stand_ins(result)
    if settings.search.method == "refined":
        yield (
            "Units were ranked counting a head as one unit, and the top of that order was refined "
            f"by {settings.search.steps} steps of learning wherever that did better on other items."
        )
    if halved := [name for name, task in result.baselines.items() if task.by_endings]:
        yield (
            f"In {listed(halved)}, the two sentences of an item were each other's twins: its "
            "margin was the log probability of their shared ending after the good beginning, "
            "less that after the bad one."
        )
    if (size := settings.size) is not None:
        fixed = f"{size * 100:g}% of the {plural(settings.unit)}" if size < 1 else f"{size:,.0f}"
        yield f"The number to remove was fixed at {fixed}."


def _stand_ins(result: RunResult) -> str:
    """What stood in for a removed unit, which may differ between tasks."""
    tasks: dict[str, list[str]] = {}
    for name, task in result.baselines.items():
        tasks.setdefault(task.stand_in or result.settings.ablation, []).append(name)
    usual, *others = sorted(tasks, key=lambda kind: -len(tasks[kind])) or [result.settings.ablation]
    return f"A removed {noun(result.settings.unit)} took {STAND_INS[usual]}." + "".join(
        f" On {listed(tasks[kind])} it took {STAND_INS[kind]}." for kind in others
    )


def _done(result: RunResult) -> Iterator[str]:
    if result.masks_given:
        yield f"The units to remove were given in advance ({saved_sizes(result)})."
    elif result.knockouts:
        if "fold" in result.items:
            yield f"There were {result.settings.mask_seeds} folds."
        if len(result.knockouts) <= 2 * FEW_TASKS:
            yield f"The saved masks have {saved_sizes(result)}."
    if result.composite:
        yield f"The composite was {result.composite}."
        if any(relation.shares for relation in result.relations):
            yield (
                "It uses a part if that part's knockout matters to it and so do their common "
                "units, or if that knockout makes the part's own error grow."
            )
    if any(own.roles for own in result.positions.values()):
        yield (
            "Each unit's effect was split by the role of the token at which it arose, in the pass "
            "that ranked the units. Tokens were lined up with the twin's from the start while the "
            "two agreed, and from the answer otherwise."
        )
    if result.kind == "map":
        cells = [c for c in result.measured if c.units == "area" and c.knockout != c.task]
        yield (
            f"We used up to {result.settings.items} items of each task, mapped "
            f"{len(result.knockouts)} skills and set {len(result.skipped)} tasks aside. Of "
            f"{len(cells):,} cells off the diagonal, {sum(c.items > 0 for c in cells):,} were "
            "measured, and any others only estimated."
        )
    if (expected := expected_of(result)) and expected.p is not None:
        yield (
            f"The mean share within {len(expected.groups)} expected groups was tested against that "
            f"between them, one-sided, by up to {SHUFFLES:,} permutations of the skills' groups. "
            "In the adjusted Rand index, a skill that was found in no group counted as its own."
        )
