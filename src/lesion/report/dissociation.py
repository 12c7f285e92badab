"""The page of a dissociation."""

from pathlib import Path

import numpy as np

from lesion.report import figures
from lesion.report.page import Page, Section, Table, key_values
from lesion.report.terminal import survival
from lesion.runs.folder import Json
from lesion.runs.table import read_table

_FLIPS_SHOWN = 10
_SITES_SHOWN = 60

_CONTROLS = {
    "random": "Random masks have the same size in each layer.",
    "shuffled": "The shuffled control is one search on items dealt out at random; expect about 0.",
    "untrained": "The untrained control is the same search on a twin with shuffled weights: how "
    "much more of the target than of other tasks its kept part can do.",
}


def page(folder: Path, result: Json) -> Page:
    described = {key: result[key] for key in ("model", "settings", "provenance")}
    return Page(
        title=f"lesion: {result['model']['name']}",
        badge=result["verdict"],
        headline=result["sentence"],
        notes=result["reasons"] + result["cautions"],
        sections=[
            _damage(result),
            _controls(result),
            _ablations(result),
            _size_curve(result),
            *_collateral(result),
            _places(result),
            _overlap(result),
            _flips(folder, result),
            _searches(result),
            Section(
                "Settings and versions",
                tables=[
                    Table(["setting", "value"], key_values(described)),
                    Table(["site searched", "units"], list(result["sites"].items())),
                ],
                folded=True,
            ),
        ],
    )


def _damage(result: Json) -> Section:
    tasks = result["tasks"]
    with figures.panels(len(tasks), 0.9 + 0.45 * len(tasks)) as drawn:
        for axes, (name, task) in zip(drawn.axes, tasks.items(), strict=True):
            figures.interval_bars(axes, task["damage"])
            at_random = list(task["controls"]["random"]["damage"].values())
            (marks,) = axes.plot(at_random, range(len(tasks)), "D", c="k", mfc="w", clip_on=False)
            axes.set(xlim=(0, 1), xlabel="damage", title=figures.wrapped(f"without {name}", 50))
        drawn.legend({"random masks of the same size": marks})

    columns = [f"without {name}" for name in tasks]
    damage = [[name, *(task["damage"][name] for task in tasks.values())] for name in tasks]
    accuracy = [
        [name, own["chance"], own["intact"], *(t["ablated_accuracy"][name] for t in tasks.values())]
        for name, own in tasks.items()
    ]
    tables = [
        Table(["damage to", *columns], damage),
        Table(["accuracy on", "chance", "intact", *columns], accuracy),
    ]
    if result["settings"]["objective"] == "keep":
        kept = [[name, *(task["kept_accuracy"][name] for task in tasks.values())] for name in tasks]
        tables.append(Table(["accuracy on", *(f"only the part for {n}" for n in tasks)], kept))
    return Section(
        "What each knockout damages",
        "Damage is the share of the intact model's lead over chance that is lost: 0 is none, and 1 "
        f"is down to chance. It is measured on the test split and averaged over "
        f"{result['settings']['mask_seeds']} mask seeds. The 95% intervals resample groups and "
        "seeds, are corrected for the number of tasks, and speak of this one model.",
        [drawn.svg],
        tables,
    )


def _controls(result: Json) -> Section:
    controls = list(next(iter(result["tasks"].values()))["controls"])
    explained = " ".join(_CONTROLS[control] for control in controls)
    rows = [
        [
            name,
            task["selectivity"],
            *(task["controls"][control]["selectivity"] for control in controls),
            task["preference"] and task["preference"]["lasting"],
            task["separable"],
        ]
        for name, task in result["tasks"].items()
    ]
    return Section(
        "Selectivity and controls",
        "Selectivity is the damage to the target minus the largest damage to another task. A task "
        "is separable when that interval lies above 0.2 and above each control, and the interval "
        f"of the damage to every other task lies below 0.4. {explained} "
        "Lasting damage is what is left once a shift of preference between recurring answers is "
        "undone; where it is n/a, too few answers recur for that check.",
        tables=[Table(["knockout", "selectivity", *controls, "lasting damage", "separable"], rows)],
    )


def _ablations(result: Json) -> Section:
    rows = [
        [ablation, found["verdict"], *found["selectivity"].values()]
        for ablation, found in result["ablations"].items()
    ]
    return Section(
        "Other ablations",
        f"{survival(result)} The same masks are scored again, with the removed units set to their "
        "mean, given another item's values, or given fresh random weights. The controls stay those "
        "of zero ablation.",
        tables=[
            Table(["ablation", "verdict", *(f"selectivity, {n}" for n in result["tasks"])], rows)
        ],
    )


def _size_curve(result: Json) -> Section:
    tasks, band = result["tasks"], result["random_band"]
    at_random = np.array([point["damage"] for point in band])
    with figures.panels(len(tasks), 2.3) as drawn:
        legend: Json = {}
        for axes, (name, task) in zip(drawn.axes, tasks.items(), strict=True):
            curve = task["seeds"][task["knockout"]["best"]]["curve"]
            for index, other in enumerate(tasks):
                colour, edges = figures.colour(index), np.sort(at_random[..., index])[:, [0, -1]].T
                axes.fill_between([p["size"] for p in band], *edges, color=colour, alpha=0.2, lw=0)
                points = np.array([[cut["size"], cut["damage"][index]] for cut in curve]).T
                (legend[other],) = axes.plot(*points, "o-", color=colour, ms=3)
            axes.axvline(task["knockout"]["size"], color="k", lw=0.8, ls=":")
            axes.set(xscale="log", ylim=(-0.03, 1.03), title=figures.wrapped(f"without {name}", 50))
            axes.set(xlabel=f"{result['settings']['unit']}s removed", ylabel="damage")
            axes.xaxis.set_major_formatter("{x:,.0f}")
            axes.minorticks_off()
        drawn.legend(legend)
    return Section(
        "Damage against size",
        "On the validation split, for the best seed; the dotted line is the chosen size. The bands "
        "span three random masks of each size.",
        [drawn.svg],
    )


def _collateral(result: Json) -> list[Section]:
    rows = [
        [name, found["intact"], found["change"], found["random"]]
        for name, task in result["tasks"].items()
        if (found := task["collateral"])
    ]
    table = Table(["knockout", "intact loss", "change", "change under random masks"], rows)
    text = "The mean loss on the general data, in nats, under each task's best knockout."
    return [Section("Collateral damage", text, tables=[table])] if rows else []


def _places(result: Json) -> Section:
    sites, unit = result["sites"], result["settings"]["unit"]
    counts = {name: task["knockout"]["by_site"] for name, task in result["tasks"].items()}
    fullest = sorted(sites, key=lambda site: -sum(count[site] for count in counts.values()))
    shown = [site for site in sites if site in fullest[:_SITES_SHOWN]]
    sizes = "; ".join(
        f"{name} removes {sum(count.values()):,} ({sum(count.values()) / sum(sites.values()):.2%})"
        for name, count in counts.items()
    )
    cut = f" The {_SITES_SHOWN} fullest sites are drawn." if len(shown) < len(sites) else ""
    series = {name: [count[site] for site in shown] for name, count in counts.items()}
    return Section(
        "Where the knockouts lie",
        f"The search covered {sum(sites.values()):,} {unit}s at {len(sites)} sites. For the seed "
        f"that was best on validation: {sizes}.{cut}",
        [figures.grouped_bars(shown, series, f"{unit}s removed")],
    )


def _overlap(result: Json) -> Section:
    overlaps = {" and ".join(pair["tasks"]): pair for pair in result["overlap"]}
    for name, task in result["tasks"].items():
        overlaps[f"all seeds of {name}"] = task["knockout"]["overlap_of_seeds"]
    rows = [
        [label, found["shared"], f"{found['iou']:.3f}", f"{found['chance']:.3f}"]
        for label, found in overlaps.items()
    ]
    return Section(
        "Overlap",
        "Intersection over union of the removed units. Chance is the same for random masks of the "
        "same size in each layer.",
        tables=[Table(["knockouts", "shared units", "overlap", "chance"], rows)],
    )


def _flips(folder: Path, result: Json) -> Section:
    items = read_table(folder)
    tables = []
    for name, task in result["tasks"].items():
        after = items[f"without {name}@{task['knockout']['best']}"]
        flipped = items.assign(after=after)[(items["intact"] > 0) & (after <= 0)]
        worst = flipped.loc[(flipped["after"] - flipped["intact"]).nsmallest(_FLIPS_SHOWN).index]
        rows = worst[["task", "item", "text", "intact", "after"]].to_numpy(object).tolist()
        caption = f"Without {name}, {len(flipped):,} test items stop being right."
        tables.append(Table(["task", "item", "text", "margin before", "after"], rows, caption))
    return Section(
        "Items that flipped",
        "The largest falls under each task's best knockout. items.csv has every margin.",
        tables=tables,
    )


def _searches(result: Json) -> Section:
    tasks = result["tasks"].items()
    seeds = [
        [
            name,
            index,
            seed["size"],
            *(seed["gates"] and seed["gates"][kind] for kind in ("soft", "hard")),
            seed["selectivity"],
        ]
        for name, task in tasks
        for index, seed in enumerate(task["seeds"])
    ]
    splits = [
        [
            name,
            *(f"{task['items'][split]:,} ({task['groups'][split]:,})" for split in task["items"]),
        ]
        for name, task in tasks
    ]
    return Section(
        "Searches and splits",
        "Soft and hard are the target's validation accuracy under the search's last gates, and "
        "under those gates rounded. A wide gap means that the gates didn't settle.",
        tables=[
            Table(["knockout", "seed", "size", "soft", "hard", "test selectivity"], seeds),
            Table(["items (groups)", "train", "validation", "test"], splits),
        ],
        folded=True,
    )
