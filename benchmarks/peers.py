"""Our rankings against others', by the areas under their held-out curves over size.

Every method ranks neurons and heads from the same items and twins. A size counts a head as one
unit, so the price that our default puts on a head costs it area. Gradient peers run both ways.
"""

import shutil
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from benchmarks import localisers
from benchmarks.areas import Areas
from benchmarks.contest import Contest
from benchmarks.measure import Measured, timed
from lesion import Search
from lesion.models.hub import load_language_model
from lesion.patching.effects import prices
from lesion.patching.kept import KEPT
from lesion.patching.refine import Refinement
from lesion.progress import announce
from lesion.runs.folder import Json, read_json, write_json
from lesion.scoring.layers import fast_layers
from lesion.stats.intervals import Interval, of_mean, share, spelled

MODELS = ("EleutherAI/pythia-70m", "openai-community/gpt2")
# One of each kind, from the skills on which no rule was set.
SKILLS = ("country", "comparative", "word pair", "larger number", "verb number", "next in series")
DEFAULT, BEST = "effects, priced", "refined"
FIGURES = ["necessity", "sufficiency", "CPR", "CMD", "seconds"]
# A run that is cut short goes on from the tasks in here. One that ends removes them.
UNFINISHED = Path("runs/peers")


def run() -> Measured:
    tasks = [measured(name, skill) for name, skill in product(MODELS, SKILLS)]
    table = pd.DataFrame(row for task in tasks for row in task)
    means = table.groupby("method", sort=False)[FIGURES].mean()
    announce(means.round(3).to_string())
    areas = table.pivot(index=["model", "skill"], columns="method", values="area")
    leads = {
        f"{ours} over {other}": of_mean((areas[ours] - areas[other]).to_numpy())
        for ours, other in product((DEFAULT, BEST), means.index)
        if ours != other
    }
    announce("\n".join(f"{name}: {spelled(lead)}" for name, lead in leads.items()))
    shutil.rmtree(UNFINISHED)
    ratios = {f"{column}: {method}": value for (method, column), value in means.stack().items()}
    return ratios, {"leads": leads, "areas": table.to_dict("records")}


def measured(name: str, skill: str) -> list[Json]:
    """A row for each method."""
    path = UNFINISHED / f"{Path(name).name} {skill}.json"
    if not path.exists():
        contest = Contest(*load_language_model(name, "cpu"), skill)
        with contest.patcher.running():
            rows = [{"model": name, "skill": skill, **row} for row in _compared(contest)]
        write_json(path, {"rows": rows})
        announce(pd.DataFrame(rows)[["skill", "method", *FIGURES]].round(3).to_string())
    return read_json(path)["rows"]


def _compared(contest: Contest) -> Iterator[Json]:
    areas, rankings = Areas(contest), dict(_rankings(contest))
    KEPT.clear()  # Makes room for the unseen items' twins.
    by_item = {method: areas.by_item(scores) for method, (scores, _) in rankings.items()}
    both = {method: np.mean(list(parts.values()), axis=0) for method, parts in by_item.items()}
    groups, donors = contest.group[contest.unseen], contest.donor[contest.unseen]

    def of_whole(parts: np.ndarray) -> Interval:
        return share(parts, areas.whole, groups, donors, missed=False)

    for method, (scores, seconds) in rankings.items():
        yield {
            "method": method,
            "items": len(groups),
            "area": of_whole(both[method])["mean"],
            **{name: of_whole(parts)["mean"] for name, parts in by_item[method].items()},
            **areas.of_mib(scores),
            "seconds": seconds,
            "leads": {ours: of_whole(both[ours] - both[method]) for ours in (DEFAULT, BEST)},
        }


def _rankings(contest: Contest) -> Iterator[tuple[str, tuple[np.ndarray, float]]]:
    """Each method's scores, and its seconds."""
    given, price = (contest.patcher.model, contest.layout, contest.encoded), prices(contest.layout)

    def peer(method: Callable[..., torch.Tensor], **options: int) -> tuple[np.ndarray, float]:
        with torch.enable_grad(), fast_layers(contest.patcher.model):  # As fast as for us.
            return timed(lambda: method(*given, **options).numpy())

    effects, seconds = timed(contest.effects)
    refined, more = timed(partial(_refined, contest, effects))
    yield BEST, (refined, seconds + more)
    for name, (scores, taken) in {
        "effects": (effects, seconds),
        "GIM": peer(localisers.attribution, gim=True),
        "EAP-IG": peer(localisers.attribution, steps=5),
    }.items():
        yield name, (scores, taken)
        yield f"{name}, priced", (scores / price, taken)
    yield "Matryoshka", peer(localisers.matryoshka)
    yield "plain gradient", peer(localisers.attribution)
    yield "t-test", peer(localisers.t_test)


def _refined(contest: Contest, effects: np.ndarray) -> np.ndarray:
    """The same scores, dealt out in the refined order."""
    weight, order = np.ones(len(contest.group)), np.argsort(-effects)
    refinement = Refinement(contest.patcher, contest.group, weight, np.inf, Search())
    return effects[order][np.argsort(refinement.of(order, contest.seen, seed=0))]
