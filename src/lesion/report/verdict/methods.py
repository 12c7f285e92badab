"""The methods paragraph of a dissociation. It says what this run did, not what runs usually do."""

from collections.abc import Iterator

from lesion.report import references
from lesion.report.commands import repeating
from lesion.report.page import Methods
from lesion.report.thresholds import (
    CROSSING,
    MARGIN_GONE,
    MAX_COLLATERAL,
    MIN_SELECTIVITY,
    REFERENCE_ITEMS,
    VALIDATION_ITEMS,
    listed,
)
from lesion.results.verdict import Result
from lesion.stats.bootstrap import RESAMPLES

_GATES = {
    "auto": ("continuous sparsification", references.CONTINUOUS_SPARSIFICATION),
    "continuous": ("continuous sparsification", references.CONTINUOUS_SPARSIFICATION),
    "hard-concrete": ("the hard-concrete distribution", references.HARD_CONCRETE),
}
_DIRECT = {
    "attribution": "their gradients at the intact model",
    "magnitude": "the norm of their weights",
}
_CONTROLS = {
    "random": "random masks of the same size in each layer",
    "shuffled": "a ranking for tasks that were dealt out at random",
    "untrained": "the same search on a copy of the model with shuffled weights",
}
_ABLATIONS = {"resample": "resampling", "reinitialise": "reinitialisation"}


def methods(result: Result) -> Methods:
    finding = _given if result.masks_given else _search if result.relations else _first_search
    parts = (_subject, finding, _measures, _decision)
    text = " ".join(sentence for part in parts for sentence in part(result))
    known = (references.CONTINUOUS_SPARSIFICATION, references.HARD_CONCRETE)
    used = [reference for reference in known if references.cited(reference) in text]
    return Methods(text, [references.software(result.provenance), *used], repeating(result))


def _subject(result: Result) -> Iterator[str]:
    model, unit = result.model, result.settings.unit
    counts = {name: found.items for name, found in result.baselines.items()} or {
        name: sum(task.items.values()) for name, task in result.tasks.items()
    }
    source = result.provenance.get("source")
    revision = source and source["model"].get("revision")
    yield (
        f"We used lesion {result.provenance['lesion']} to test how "
        f"{listed([f'{name} ({count:,} items)' for name, count in counts.items()])} relate in "
        f"{model.name}{f' at revision {revision}' if revision else ''} ({model.parameters:,} "
        "parameters)."
    )
    for spec in source["tasks"][:1] if source else ():
        if wording := [f"{name} = {value!r}" for name, value in spec.get("options", {}).items()]:
            yield f"Items were scored with {listed(wording)}."
    units = f"{sum(result.sites.values()):,} {unit}s"
    if model.searched is not None and model.searched < 1:
        units += f", which are {model.searched:.1%} of the model's"
    yield f"Masks ranged over {units}."
    if result.settings.ablation == "zero":
        yield f"A removed {unit} was set to zero."
    else:
        yield (
            f"A removed {unit} was held at its mean activation, over the token or image positions "
            f"of up to {REFERENCE_ITEMS} items from all tasks"
            + ", with any tokens weighted by the norm of the margin's gradient"
            * (_algorithm(result) > 3)
            + (", unless its mask brought means of its own." if result.masks_given else ".")
        )
        if any(site.side == "weight" for site in next(iter(result.masks.values())).layout.sites):
            yield "Those of fused experts were set to zero."
    if model.start_units and not result.masks_given:
        yield f"The {model.start_units:,} that serve the start token were never removed."


def _given(result: Result) -> Iterator[str]:
    sizes = [f"{task.knockout.size:,} for {name}" for name, task in result.tasks.items()]
    yield (
        f"The {result.settings.unit}s to remove were given in advance ({listed(sizes)}), and every "
        "item was tested."
    )


def _search(result: Result) -> Iterator[str]:
    settings, unit = result.settings, result.settings.unit
    yield (
        f"Each task was searched {settings.mask_seeds} times (seed {settings.seed}). Each search "
        "saw about two thirds of the groups of items, and its masks were tested on the rest."
    )
    aim = f"to leave at most {MARGIN_GONE:.0%} of it" if _algorithm(result) > 2 else "for chance"
    yield (
        f"A blind knockout, which looked at no other task, removed the {unit}s with the largest "
        "first-order effects on the task's margin (the lead of the right answer) in up to eight "
        f"rounds, aiming {aim}."
    )
    if settings.objective == "keep":
        yield f"For the task's own knockout, {_ranking(result)}."
    elif settings.search.method != "auto":
        yield f"For a knockout that spares the other tasks, {_ranking(result)}."
    else:
        if _algorithm(result) > 2:
            yield "For the task's own knockout, the rounds went on while its answers stayed right."
        yield (
            "Where this harmed another task on validation items, the search was repeated with each "
            f"{unit}'s effect on the other tasks counted against it."
        )
        replicates = [replicate for task in result.tasks.values() for replicate in task.seeds]
        if gated := sum(replicate.gates is not None for replicate in replicates):
            yield (
                f"Where that didn't spare them either ({gated} of {len(replicates)} searches), "
                f"{_ranking(result)}."
            )
    yield _size(result, f"up to {VALIDATION_ITEMS} of the search's own items for each task")


def _algorithm(result: Result) -> int:
    """Runs record it from the third on."""
    return result.provenance.get("algorithm", 2)


def _first_search(result: Result) -> Iterator[str]:
    """The protocol of the first release."""
    settings = result.settings
    yield (
        f"The groups of items were split at random (seed {settings.seed}) into 40% for training, "
        "20% for validation and 40% for testing."
    )
    yield f"In each of {settings.mask_seeds} searches for each task, {_ranking(result)}."
    yield _size(result, "the validation items")


def _ranking(result: Result) -> str:
    search, unit = result.settings.search, result.settings.unit
    if search.method in _DIRECT:
        return f"{unit}s were ranked by {_DIRECT[search.method]}"
    name, reference = _GATES[search.method]
    return (
        f"{unit}s were ranked by gates learned with {name} ({references.cited(reference)}) in "
        f"{search.steps} steps of {search.batch_size} items a task, with the model frozen"
    )


def _size(result: Result, items: str) -> str:
    size, unit = result.settings.size, result.settings.unit
    aim = " The aim was a part that does the task alone." * (result.settings.objective == "keep")
    if size is None:
        return f"The knockout and its size were chosen on {items}.{aim}"
    fixed = f"{size * 100:g}% of the {unit}s" if size < 1 else f"{size:,.0f}"
    return f"The number to remove was fixed at {fixed}.{aim}"


def _measures(result: Result) -> Iterator[str]:
    yield (
        "Damage is the share of the intact model's lead in accuracy over chance that a knockout "
        "takes away, and selectivity is the damage to its own task minus the largest to another."
    )
    if result.relations:
        yield "Classes, and the two directions of a recurring pair of answers, weighed the same."
    over = "groups of items" if result.relations else "groups of test items and the searches"
    yield (
        f"Intervals come from {RESAMPLES:,} paired bootstrap resamples of the {over}, at 95% with "
        f"Bonferroni's correction for {len(result.names)} tasks."
    )


def _decision(result: Result) -> Iterator[str]:
    controls = [_CONTROLS[name] for name in next(iter(result.tasks.values())).controls]
    yield (
        "A knockout counted as sparing another task if the interval of its selectivity lay above "
        f"{MIN_SELECTIVITY} and above each control ({'; '.join(controls)}), and that of the other "
        f"task's damage below {MAX_COLLATERAL}."
    )
    if result.relations:
        yield (
            f"Also, under the {'given mask' if result.masks_given else 'blind knockout'}, the "
            "share of its margin that the other task lost, relative to that of the target, had to "
            f"have an interval below {CROSSING}."
        )
    yield "Damage that a mere shift of preference between answers could explain did not count."
    if others := [_ABLATIONS.get(n, n) for n in result.ablations if n != result.settings.ablation]:
        yield f"Masks were also scored under ablation by {listed(others)}."
    for name, task in result.tasks.items():
        if task.transfer:
            yield f"The mask for {name} was also tested on {task.transfer.items:,} other items."
