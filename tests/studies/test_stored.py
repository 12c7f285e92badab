"""What the first release stored can still be read, and is not resumed once it has gone stale."""

import json
import shutil
from pathlib import Path

import pytest
import tiny
import torch

from lesion import LesionError
from lesion.results.settings import ALGORITHM
from lesion.runs.compute import Compute
from lesion.runs.folder import digest
from lesion.runs.trials import Record
from lesion.studies import runner
from lesion.studies.catalogue import find
from lesion.studies.composition import depth, fragility, scaling
from lesion.studies.reading import (
    demonstrations,
    familiarity_trials,
    nesting,
    pretrained,
    pruning_trials,
    semantics,
    subgraphs_trial,
)
from lesion.studies.subroutines import base, judge, masks, race, stimuli

SAMPLES = Path(__file__).parents[1] / "samples"
# One of each kind, from the smoke presets.
STORED = {
    record["key"].partition("-")[0]: record
    for record in map(json.loads, (SAMPLES / "study-trials-1.jsonl").read_text().splitlines())
}
DISSOCIATING = [judge.Judge]
OTHERS = [
    *(stimuli.Stimuli, base.Pretrain, base.TrainBase, masks.FindMask, masks.ScoreMask, race.Heat),
    *(fragility.Compare, scaling.Student, familiarity_trials.Learn),
    *(demonstrations.Answer, nesting.Agree, semantics.Deduce),
]
ON_NEW_TASKS = [
    *(demonstrations.Choose, familiarity_trials.Ladder),
    *(depth.Shape, subgraphs_trial.Scratchpads, pruning_trials.Survive),
    *(pruning_trials.Teach, pruning_trials.Shorten, pruning_trials.Distil),
]


def stored(kind):
    record = STORED[kind.__name__.lower()]
    return kind.model_validate(record["settings"]), record


@pytest.mark.parametrize("kind", OTHERS)
def test_a_stored_trial_keeps_its_result(kind):
    trial, record = stored(kind)
    result = Record(settings={}, result=record["result"], seconds=0).result_of(trial)
    assert (
        result if isinstance(result, dict) else result.model_dump(exclude_unset=True)
    ) == record["result"]


@pytest.mark.parametrize("kind", DISSOCIATING)
def test_a_trial_that_calls_dissociate_resumes_only_under_the_same_algorithm(kind):
    assert kind.version == ALGORITHM


@pytest.mark.parametrize("kind", ON_NEW_TASKS)
def test_a_trial_whose_task_has_changed_keeps_its_settings_and_is_not_resumed(kind):
    trial, record = stored(kind)
    assert trial.model_dump(mode="json", exclude_unset=True) == record["settings"]
    assert trial.key != record["key"]


def test_a_student_of_the_nearly_linear_encoding_is_not_resumed():
    trial = stored(scaling.Student)[0].changed(encoding="invertible")
    assert trial.key != f"student-{digest([1, trial.model_dump(mode='json')])}"


def test_a_study_names_what_changed_in_its_model(tmp_path, saved_model, monkeypatch):
    # The tiny tokenizer can spell no other verbs.
    monkeypatch.setattr("lesion.studies.stimuli.nesting._MAIN_VERBS", (("is", "are"),))
    model, out = shutil.copytree(saved_model, tmp_path / "model"), tmp_path / "run"
    chosen = runner.configure(find("nesting"), "smoke", flags={"model": str(model)})

    def run():
        return runner.run_study(chosen, out, Compute(workers=1, device="cpu"))

    first = run()
    assert (run().table, first.failures) == (first.table, [])

    pinned, other = pretrained.pinned(str(model)), tiny.build("gpt2", layer_norm_epsilon=0.1)
    other.lm_head.weight.data *= 2
    other.save_pretrained(tmp_path / "other")
    tiny.tokenizer(adds_start=True).save_pretrained(tmp_path / "other")
    files = {"config": "config.json", "tokenizer": "tokenizer.json", "weights": "model.safetensors"}
    for part, name in files.items():
        shutil.copytree(saved_model, model, dirs_exist_ok=True)
        shutil.copy(tmp_path / "other" / name, model)
        with pytest.raises(LesionError, match=rf"different run \([^;]*{part} was [^;]*\)"):
            run()
    with pytest.raises(LesionError, match="other weights"):
        pinned.load(torch.device("cpu"))
