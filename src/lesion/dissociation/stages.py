"""The long work of a run, from top to bottom: measure effects, find masks, score them, judge."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lesion.dissociation import prepare
from lesion.dissociation.conduct import conduct, model_info
from lesion.dissociation.damage import Yardstick, selectivity
from lesion.dissociation.evaluation import Candidate, Evaluation
from lesion.dissociation.finding import Means, Shuffled, Sparing, Untrained
from lesion.dissociation.folds import held_out
from lesion.dissociation.job import Checked, Job
from lesion.dissociation.judging import judge
from lesion.dissociation.reading import Reading
from lesion.dissociation.scoring import Carried, GeneralLoss, Score
from lesion.masks.mask import Mask
from lesion.masks.state import device_of
from lesion.results import records
from lesion.results.verdict import Result
from lesion.runs.compute import Compute
from lesion.runs.folder import provenance
from lesion.runs.run import Run
from lesion.runs.trials import Results, Trial


def run_job(
    job: Job, out: Path | None, compute: Compute | None = None, progress: bool = True
) -> Result:
    started = time.monotonic()

    def stages(checked: Checked, run: Run) -> Result:
        return _Stages(job, checked, run, progress).result(started)

    return conduct(job.model, job.checked(), stages, out, compute)


class _Stages:
    """Each stage names its trials. Those that the folder doesn't hold yet are run."""

    def __init__(self, job: Job, checked: Checked, run: Run, progress: bool) -> None:
        self._job, self._checked, self._run, self._progress = job, checked, run, progress
        self._setup, self._settings, self._workspace = (
            checked.setup,
            checked.settings,
            run.workspace,
        )
        self._means = Means(setup=checked.setup, ablation=checked.settings.ablation)
        numbers = {name: number for number, (name, _) in enumerate(checked.setup.tasks)}
        self._numbers = {name: numbers[name] for name in job.tasks}

    def result(self, started: float) -> Result:
        yardstick, effects = self._measure()
        with self._means.subject(self._workspace) as subject:
            means = subject.means
        candidates = self._given(effects, means) if self._checked.masks else self._search()
        if self._settings.ablation == "zero":  # For the check under the other ablations.
            means = self._setup.load(self._workspace.device).reference.weighted_means()
        keeping = self._settings.objective == "keep"
        evaluations = {
            name: Evaluation(
                self._setup, self._numbers[name], found, self._settings.ablation, means, keeping
            )
            for name, found in candidates.items()
        }
        self._finish("scoring", (trial for e in evaluations.values() for trial in e.trials()))
        controls = self._controls(evaluations, yardstick)
        readings = {
            name: Reading(evaluation, self._run.results, yardstick, effects)
            for name, evaluation in evaluations.items()
        }
        saved = {name: evaluation.saved.mask for name, evaluation in evaluations.items()}
        transfer, general = self._transfer(saved), self._general(saved)
        tasks = {
            name: reading.result(controls.get(name, {})).changed(
                transfer=transfer.get(name), collateral=general.get(name)
            )
            for name, reading in readings.items()
        }
        model, barred = model_info(self._job.model, self._setup), self._run.results[self._means]
        return judge(
            readings,
            tasks,
            self._settings,
            bool(self._checked.masks),
            self._checked.notes,
            model=model.changed(start_units=barred.units),
            provenance=self._provenance(started),
        )

    def _measure(self) -> tuple[Yardstick, dict[str, Tensor]]:
        measures = self._means.measures()
        self._finish("means", [self._means])
        self._finish("effects", measures)
        yardstick = self._means.yardstick(self._workspace)
        prepare.require_same_margins(self._workspace.root, yardstick, self._checked.sample)
        return yardstick, {
            name: measures[number].effects(self._workspace).shares()
            for name, number in self._numbers.items()
        }

    def _search(self) -> dict[str, list[Candidate]]:
        searches = {
            name: [
                Sparing(means=self._means, task=task, replicate=replicate, settings=self._settings)
                for replicate in range(self._settings.mask_seeds)
            ]
            for name, task in self._numbers.items()
        }
        every = [search for own in searches.values() for search in own]
        self._finish("blind knockouts", (search.blind for search in every))
        self._finish("sparing knockouts", every)
        return {name: list(map(self._candidate, own)) for name, own in searches.items()}

    def _candidate(self, search: Sparing) -> Candidate:
        return Candidate(
            search.mask(self._workspace),
            search.units(self._workspace),
            search.blind.mask(self._workspace),
            held_out(search.replicate),
            self._run.results[search],
        )

    def _given(
        self, effects: Mapping[str, Tensor], means: Mapping[str, Tensor] | None
    ) -> dict[str, list[Candidate]]:
        """Under mean ablation, a mask that carries means of its own keeps them."""
        candidates = {}
        for name in (name for name in self._numbers if name in self._checked.masks):
            mask = self._checked.masks[name]
            mask = mask.with_means(means and (mask.means or means))
            order = effects[name][mask.removed_indices].argsort(descending=True, stable=True)
            candidates[name] = [Candidate(mask, mask.removed_indices[order], mask)]
        return candidates

    def _controls(
        self, evaluations: Mapping[str, Evaluation], yardstick: Yardstick
    ) -> dict[str, dict[str, float]]:
        """The selectivity of the controls for a search. Given masks need none."""
        if self._checked.masks:
            return {}
        size = max(evaluation.saved.mask.removed for evaluation in evaluations.values())
        shuffled = Shuffled(means=self._means, task=0, replicate=0, size=size)
        untrained = {
            name: Untrained(means=self._means, task=task, replicate=0, settings=self._settings)
            for name, task in self._numbers.items()
            if self._settings.objective == "keep"
        }
        self._finish("controls", [*untrained.values(), shuffled])
        removed = Carried.of(shuffled.mask(self._workspace))
        score = Score(setup=self._setup, removed=removed, shards=held_out(0))
        margins = self._finish("controls", [score])[score].over(len(yardstick.pool))
        dealt = replace(yardstick, folds=yardstick.folds.dealt_at_random(self._settings.seed))
        controls = {
            name: {"shuffled": float(selectivity(dealt.damages(margins), 0))}
            for name in evaluations
        }
        for name, trial in untrained.items():
            controls[name]["untrained"] = self._run.results[trial].selectivity
        return controls

    def _transfer(self, saved: Mapping[str, Mask]) -> dict[str, records.Transfer]:
        scores = {
            name: [
                Score(setup=setup, removed=Carried.of(m))
                for m in (saved[name] | ~saved[name], saved[name])
            ]
            for name, setup in self._checked.transfer.items()
        }
        results, found = self._finish("transfer", chain(*scores.values())), {}
        for name, pair in scores.items():
            intact, ablated = (np.array(results[score].margins) for score in pair)
            yardstick = pair[0].setup.load(self._workspace.device).yardstick(intact)
            harm = yardstick.harm(ablated, 0)
            found[name] = records.Transfer(
                items=len(intact),
                intact=yardstick.accuracies(intact)[0],
                ablated=yardstick.accuracies(ablated)[0],
                damage=harm.damage[0],
                margin_loss=harm.margin_loss[0],
            )
        return found

    def _general(self, saved: Mapping[str, Mask]) -> dict[str, records.Collateral]:
        checksum, general = self._checked.general, self._job.general
        trials = {
            name: GeneralLoss(
                setup=self._setup, removed=Carried.of(mask), checksum=checksum, general=general
            )
            for name, mask in saved.items()
            if checksum is not None
        }
        results = self._finish("general data", trials.values())
        return {name: results[trial] for name, trial in trials.items()}

    def _provenance(self, started: float) -> dict[str, object]:
        job = self._job
        return provenance(
            started,
            algorithm=self._setup.algorithm,
            trial_seconds=round(self._run.seconds, 1),
            device=str(device_of(job.model)),
            threads=1 if job.source else torch.get_num_threads(),
            arguments=job.arguments,
            **(
                {"source": job.source.model_dump(mode="json", exclude_defaults=True)}
                if job.source
                else {}
            ),
        )

    def _finish(self, label: str, trials: Iterable[Trial]) -> Results:
        named = list(trials)
        return self._run.finish(lambda _: named, label if self._progress else None)
