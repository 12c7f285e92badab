"""What makes a result mean less than it seems to."""

from collections.abc import Iterator, Mapping

from lesion.dissociation.relations import MIN_SELECTIVITY
from lesion.masks.sites import Layout
from lesion.results.records import TaskResult
from lesion.results.settings import Settings

_UNSETTLED_GAP = 0.1
# A knockout carries over if other items lose this share of the margin that its own lose.
_CARRIES_OVER = 0.5
# For the choices that `lesion study calibration` shows to be weak.
_WEAK_CHOICES = {
    "weight": (
        "Weight masks can separate two skills that share every neuron, by cutting the connections "
        "that carry one of them. Take this verdict as weaker evidence of separate parts than one "
        "on neurons."
    ),
    "keep": (
        "The keep objective misses most separations in networks that are known to be modular. Use "
        "knockout before concluding that there is none."
    ),
    "magnitude": (
        "Magnitude never sees the tasks, and finds next to no separations. It is only a baseline."
    ),
}


def cautions(tasks: Mapping[str, TaskResult], settings: Settings, layout: Layout) -> Iterator[str]:
    for name, task in tasks.items():
        yield from _about_task(name, task, settings)
    for choice in (layout.unit, settings.objective, settings.search.method):
        if choice in _WEAK_CHOICES:
            yield _WEAK_CHOICES[choice]
    unhooked = sum(site.size for site in layout.sites if site.side == "weight")
    if settings.ablation == "mean" and unhooked:
        yield (
            f"{unhooked / layout.size:.0%} of the {layout.unit}s have no activation that could be "
            "held at its mean, so those are zeroed."
        )


def _about_task(name: str, task: TaskResult, settings: Settings) -> Iterator[str]:
    # The default method takes its gates only as a ranking, so they needn't settle.
    gates = [s.gates for s in task.seeds if s.gates and settings.search.method != "auto"]
    for found in [g for g in gates if not g.moved or abs(g.soft - g.hard) > _UNSETTLED_GAP][:1]:
        yield (
            f"The gates for {name} didn't settle: validation accuracy is {found.soft:.2f} with "
            f"soft gates and {found.hard:.2f} with hard ones. The result uses hard masks only; "
            "more steps or a higher learning rate may find better ones."
        )
    if (shuffled := task.controls.get("shuffled")) and shuffled.selectivity > MIN_SELECTIVITY:
        yield (
            f"Tasks that were dealt out at random reached a selectivity of "
            f"{shuffled.selectivity:.2f}, where about 0 is expected. More items would steady it."
        )
    if task.transfer and task.margin_loss:
        own, other = task.margin_loss[name]["mean"], task.transfer.margin_loss["mean"]
        if other < _CARRIES_OVER * own:
            yield (
                f"The knockout of {name} doesn't carry over: the other items lose {other:.2f} of "
                f"their margin, and its own lose {own:.2f}. It may remove words, not the skill."
            )
