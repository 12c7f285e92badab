import re
from collections import Counter

import pytest
import torch

from lesion import Mask, masked, read_table, score
from lesion.runs.compute import Compute
from lesion.runs.trials import Results
from lesion.studies import runner
from lesion.studies.calibration.families import FAMILIES, Specimen
from lesion.studies.calibration.planting import new_skills
from lesion.studies.calibration.pretrained import NOT_PLANTED, Case
from lesion.studies.calibration.rates import is_false_positive
from lesion.studies.calibration.study import CALIBRATION, Settings, plan, summarise


def accuracies(specimen, without=None):
    network, tasks = specimen.network, specimen.tasks(300)
    layout = Mask.full(network, include="*.up" if specimen.shape == "conv" else None).layout
    kept = torch.tensor([without is None or owner != without for owner in specimen.owners])
    with masked(network, Mask(layout, kept)):
        return [score(network, task)["accuracy"] for task in tasks.values()]


@pytest.mark.parametrize("shape", ["mlp", "conv", "transformer"])
def test_each_network_does_its_tasks_and_its_planted_parts_are_what_they_claim(shape):
    for name, family in FAMILIES.items():
        if name == "untrained":
            continue
        specimen = Specimen(family, shape)
        assert min(accuracies(specimen)) > 0.85, name
        if name in ("trained modules", "nested"):
            first, second = accuracies(specimen, without="b")
            assert first > 0.85 > 0.65 > second, name


def test_the_toy_preset_has_200_networks_a_side_in_every_shape():
    default = [t for t in plan(CALIBRATION.presets["toy"], {}) if t.variant == "default"]
    answers = Counter(FAMILIES[trial.family].answer for trial in default)
    assert answers["double"] == answers["single"] + answers["none"] == 200
    assert len({(trial.family, trial.shape) for trial in default}) == 3 * len(FAMILIES)


def test_single_is_a_mistake_only_where_no_task_can_go_alone():
    assert is_false_positive("none", "single")
    assert is_false_positive("single", "double")
    assert not is_false_positive("single", "single")


def test_the_smoke_preset_runs(tmp_path, in_process):
    result = runner.run_study(
        runner.configure(CALIBRATION, "smoke", flags={"networks": "1"}),
        tmp_path,
        Compute(device="cpu"),
    )
    table = read_table(tmp_path).query("variant == 'default'")
    assert result.status == "complete"
    assert (table["verdict"] == "double").tolist() == [True, False]
    assert table["recall"].dropna().min() > 0.5


@pytest.mark.parametrize(("by_noun", "groups"), [(False, 200), (True, 34)])
def test_skills_to_plant_are_balanced_and_share_no_noun(by_noun, groups):
    one, other = new_skills(True, 200, 0, by_noun).values()
    nouns = [{item["prompt"].split()[-1] for item in items} for items in (one, other)]
    assert not nouns[0] & nouns[1]
    assert list(Counter(item["good"] for item in one).values()) == [100, 100]
    assert len({item["group"] for item in one}) == groups


def test_rates_on_models_count_a_refusal_and_leave_out_what_was_never_planted(saved_model):
    settings = Settings(variants=(), models=(str(saved_model),), one_skill=(4,), apart=(3,))
    apart = [("double", "separate"), ("inconclusive", "unclear"), (NOT_PLANTED, "unclear")]
    one = [("none", "shared"), ("none", "separate"), ("single", "nested"), ("at chance", "unclear")]
    results = Results()
    for trial, (verdict, relation) in zip(plan(settings, results), apart + one, strict=True):
        results[trial] = Case(verdict=verdict, relation=relation)
    summary = summarise(settings, results, None)
    assert re.findall(r"\d/\d", summary.headline) == ["1/4", "1/4", "3/4", "1/2"]
    assert summary.notes == ["Cases left out because their planting never took: 1."]
    assert len(summary.table) == 7
