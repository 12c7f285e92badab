"""The long work of a map, from top to bottom: find the knockouts, measure cells, read the map."""

import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic import TypeAdapter

from lesion.dissociation import prepare
from lesion.dissociation.conduct import conduct, model_info
from lesion.dissociation.map.job import Checked, MapJob
from lesion.dissociation.map.loss import Baseline, Loss
from lesion.dissociation.map.matrix import Matrix
from lesion.dissociation.map.reading import Skill, read_map
from lesion.dissociation.map.surface import Likeness
from lesion.dissociation.map.survey import Estimates, Surveyor
from lesion.dissociation.map.trials import Find
from lesion.dissociation.relations import CROSSING
from lesion.masks.state import device_of
from lesion.progress import announce
from lesion.report import write_run
from lesion.results import records
from lesion.results.series import MapSeries
from lesion.results.skill_map import SkillMap
from lesion.results.units import unit_table
from lesion.runs.compute import Compute
from lesion.runs.folder import checkpoint_folder, claimed, provenance
from lesion.runs.run import Run
from lesion.runs.trials import Results, Trial
from lesion.stats.bootstrap import mean_interval
from lesion.tasks.pool import credit


def run_map(
    job: MapJob, out: Path | None, compute: Compute | None = None, progress: bool = True
) -> SkillMap:
    started = time.monotonic()

    def stages(checked: Checked, run: Run) -> SkillMap:
        return _Stages(job, checked, run, progress).result(started)

    return conduct(job.model, job.checked(progress), stages, out, compute)


def run_series(
    checkpoints: Sequence[str], jobs: Iterator[MapJob], out: Path, compute: Compute
) -> MapSeries:
    """`jobs` has one for each checkpoint, and loads its model only when it is asked."""
    with claimed(out, {"kind": "series of maps"}):
        maps = {}
        for name in checkpoints:
            announce(f"mapping {name}")
            maps[name] = run_map(next(jobs), checkpoint_folder(out, name), compute)
        series = MapSeries.of(maps)
        write_run(series, out)
    return series


class _Stages:
    """Each stage names its trials. Those that the folder doesn't hold yet are run."""

    def __init__(self, job: MapJob, checked: Checked, run: Run, progress: bool) -> None:
        self._job, self._checked, self._run, self._progress = job, checked, run, progress
        self._workspace, self._loaded = run.workspace, checked.setup.load(run.workspace.device)
        self._skipped = dict(checked.skipped)

    def result(self, started: float) -> SkillMap:
        loaded, workspace = self._loaded, self._workspace
        baselines = self._find()
        above_chance = [find.name for find in baselines if find.name not in self._skipped]
        own = self._own_losses(baselines)
        finds = list(own)
        knockouts = [find.units(workspace) for find in finds]
        estimates = Estimates.of(loaded.layout, knockouts, (f.shares(workspace) for f in finds))
        surveyor = Surveyor(finds, [baselines[find] for find in finds], self._finish)
        survey = surveyor.survey(estimates, list(own.values()))
        return read_map(
            [self._skill(find) for find in finds],
            Matrix.of(survey),
            Likeness.of(loaded.pool, [find.items(loaded) for find in finds]),
            self._checked.settings,
            self._checked.notes,
            skipped=dict(sorted(self._skipped.items())),
            above_chance=above_chance,
            baselines={find.name: self._accuracy(find, b) for find, b in baselines.items()},
            items=pd.concat([self._items(find, b) for find, b in baselines.items()]),
            sites=dict(
                zip(loaded.layout.site_labels, (s.size for s in loaded.layout.sites), strict=True)
            ),
            model=model_info(self._job.model, self._checked.setup),
            provenance=self._provenance(started),
        )

    def _find(self) -> dict[Find, Baseline]:
        loaded, finds = self._loaded, Find.each(self._checked.setup, self._checked.settings)
        results = self._finish("knockouts", finds)
        intact, baselines = np.full(len(loaded.pool), np.nan), {}
        for find in finds:
            items = find.items(loaded)
            intact[items] = results[find].intact
            baselines[find] = Baseline.of(loaded, items, find.tested(loaded), intact[items])
            if why := results[find].at_chance:
                self._skipped[find.name] = f"the model is not clearly above chance: {why}"
            elif baselines[find].typical <= 0:
                self._skipped[find.name] = "the model's mean margin is not above zero"
        stored = loaded.yardstick(intact)
        prepare.require_same_margins(self._workspace.root, stored, self._checked.sample)
        return baselines

    def _own_losses(self, baselines: dict[Find, Baseline]) -> dict[Find, Loss]:
        """For the skills that stay: a knockout that spares its own task says nothing of others."""
        able = [find for find in baselines if find.name not in self._skipped]
        losses = Surveyor(able, [baselines[find] for find in able], self._finish).own_losses()
        for find, loss in zip(able, losses, strict=True):
            if loss.mean - loss.reach <= CROSSING:
                self._skipped[find.name] = (
                    f"its knockout did no sure damage to it ({loss.mean:z.2f} ± {loss.reach:.2f}). "
                    "More items, other sites or another unit may help"
                )
        return {
            f: loss for f, loss in zip(able, losses, strict=True) if f.name not in self._skipped
        }

    def _skill(self, find: Find) -> Skill:
        name, ranked = find.name, find.units(self._workspace)
        with find.subject(self._workspace) as subject:
            mask = subject.without(ranked)
        units = unit_table(name, [mask], 0, ranked, {name: find.shares(self._workspace)})
        units = units.drop(columns=["chosen", f"effect on {name}"])
        return Skill(name, mask, units, name in self._checked.one_way)

    def _accuracy(self, find: Find, baseline: Baseline) -> records.Baseline:
        chance = self._loaded.pool.chance[find.items(self._loaded)]
        accuracy = mean_interval(credit(baseline.intact, chance), baseline.group)
        return records.Baseline(chance=chance.mean(), accuracy=accuracy, items=len(chance))

    def _items(self, find: Find, baseline: Baseline) -> pd.DataFrame:
        pool, items = self._loaded.pool, find.items(self._loaded)
        return pd.DataFrame(
            {
                "task": find.name,
                "item": pool.row[items] + 1,
                "split": np.where(np.isin(items, items[baseline.tested]), "test", "search"),
                "group": [pool.groups[item] for item in items],
                "text": [pool.texts[item] for item in items],
                "intact": baseline.intact,
            }
        )

    def _provenance(self, started: float) -> dict[str, object]:
        job = self._job
        given = {name: value for name in ("include", "sites") if (value := getattr(job, name))}
        source = job.source and job.source.model_dump(mode="json", exclude_defaults=True)
        return provenance(
            started,
            trial_seconds=round(self._run.seconds, 1),
            device=str(device_of(job.model)),
            tasks=list(job.tasks),
            arguments=TypeAdapter(dict).dump_python(given, mode="json"),
            **({"source": source} if source else {}),
        )

    def _finish(self, label: str, trials: Iterable[Trial]) -> Results:
        named = list(trials)
        return self._run.finish(lambda _: named, label if self._progress else None)
