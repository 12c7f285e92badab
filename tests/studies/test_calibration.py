import re
from collections import Counter
from itertools import combinations
from pathlib import Path
from typing import get_args

import pandas as pd
import pytest
import tiny
import torch

from lesion import Classify, LesionError, Mask, Pairs, dissociate, masked, read_table, score
from lesion.models.copies import seeded
from lesion.runs.compute import Compute
from lesion.runs.trials import Results
from lesion.studies import runner
from lesion.studies.answers import Pair, Parts, pairs_of
from lesion.studies.calibration import known
from lesion.studies.calibration.__main__ import main
from lesion.studies.calibration.cases import Divided, PlantedComposite, PlantedPair, Worded
from lesion.studies.calibration.composed import composed_network
from lesion.studies.calibration.families import FAMILIES, Specimen
from lesion.studies.calibration.lessons import WHOLE, Route, lessons_for
from lesion.studies.calibration.planting import CALLER_NEURONS, NEURONS, plant
from lesion.studies.calibration.rates import is_false_positive
from lesion.studies.calibration.study import CALIBRATION, plan, summarise
from lesion.studies.calibration.trials import Examine
from lesion.units.state import copy_of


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


def test_the_toy_preset_has_63_networks_a_side_in_every_shape():
    default = [t for t in plan(CALIBRATION.presets["toy"], {}) if isinstance(t, Examine)]
    answers = Counter(FAMILIES[trial.family].answer for trial in default)
    assert answers["double"] == answers["single"] + answers["none"] == 63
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
    table = read_table(tmp_path)
    networks, parts = table.query("variant == 'default'"), table.dropna(subset="truth")
    assert result.status == "complete"
    assert (networks["verdict"] == "double").tolist() == [True, False]
    assert networks["recall"].dropna().min() > 0.5
    said = parts.groupby("truth")["reported"].agg(set)
    assert "unused" not in said.pop("a seldom used part")
    assert said.pop("called part") == {"used"}
    assert said.tolist() == [{"unused"}] * 3


@pytest.mark.parametrize("route", get_args(Route))
def test_a_toy_composite_needs_its_parts_only_if_it_is_built_from_them(route):
    with seeded(0):
        network, tasks = composed_network(route, "both", 300)
    assert min(score(network, task)["accuracy"] for task in tasks.values()) > 0.9
    for slot, name in enumerate(["a", "b", "decoy"], start=3):
        writers = network[0].down.weight[slot].nonzero()[:, 0]
        with masked(network, Mask.removing(Mask.full(network, "neuron").layout, writers)):
            broken = {n for n, task in tasks.items() if score(network, task)["accuracy"] < 0.65}
        called = route == "built from parts" and name != "decoy"
        assert broken == {name, *[WHOLE] * called}


def test_a_task_at_chance_is_left_out_and_the_others_are_still_judged():
    with seeded(0):
        specimen = Specimen(FAMILIES["modules"], "mlp")
        coin = Classify(torch.randn(200, 12), torch.randint(2, (200,)))
        found = pairs_of(specimen.network, {**specimen.tasks(200), "coin": coin}, seed=0)
    assert [pair.relation for pair in found] == ["separate", "at chance", "at chance"]


@pytest.mark.parametrize("family", ["nested", "one skill: halves"])
def test_a_pair_s_figures_are_those_of_dissociate(family):
    with seeded(0):
        specimen = Specimen(FAMILIES[family], "mlp")
        tasks = specimen.tasks(200)
    (pair,) = pairs_of(specimen.network, tasks, seed=0)
    result = dissociate(specimen.network, tasks, progress=False)
    assert pair.relation == result.relation("a", "b")
    for at, (name, other) in enumerate(["ab", "ba"]):
        assert pair.shares[at]["mean"] == pytest.approx(result.share(other, name)["mean"], abs=1e-6)


def test_skills_to_plant_apart_are_balanced_and_each_noun_is_a_group_of_one_of_them():
    one, other = (lesson.items() for lesson in lessons_for("apart", 0).values())
    assert len({item["group"] for item in one + other}) == len(one + other)
    assert list(Counter(item["good"] for item in one).values()) == [36, 36]


def test_a_planted_composite_has_an_error_for_each_part_alone():
    lessons = lessons_for("built from parts", 0)
    whole = lessons[WHOLE]
    for item in whole.items(("a", "b")):
        a, b = (lessons[part].table[item["group"]] for part in "ab")
        wanted = [(a, b), (1 - a, b), (a, 1 - b), (1 - a, 1 - b)]
        answers = [item[column] for column in ("good", "bad_a", "bad_b", "bad")]
        assert answers == [whole.answers[first + 2 * second] for first, second in wanted]


def test_planting_refuses_a_model_that_has_no_room_for_it():
    with pytest.raises(LesionError, match="planting needs"):
        plant(tiny.build("gpt2"), tiny.tokenizer(), lessons_for("apart", 0), 0)


@pytest.mark.real
def test_planting_changes_only_its_own_neurons_and_teaches_the_model_itself():
    original, tokenizer = tiny.from_hub("EleutherAI/pythia-70m")
    model, lessons = copy_of(original), lessons_for("one way", 0)
    assert plant(model, tokenizer, lessons, 0)
    for lesson in lessons.values():
        assert score(model, Pairs(lesson.items(), tokenizer))["accuracy"] > 0.9
    changed = sum(
        int((new != old).sum())
        for new, old in zip(model.parameters(), original.parameters(), strict=True)
    )
    assert 0 < changed <= (NEURONS + CALLER_NEURONS) * (2 * model.config.hidden_size + 1)


def test_the_real_cases_are_listed_before_any_run(saved_model):
    settings = CALIBRATION.presets["skills"].changed(models=(str(saved_model),) * 3)
    truths = Counter()
    for trial in plan(settings, Results()):
        names = list(trial.tasks) if isinstance(trial, Worded) else ["a", "b"]
        truths.update(
            trial.truth(Pair(tasks=p, relation="unclear")) for p in combinations(names, 2)
        )
        if isinstance(trial, Divided):
            assert min(len({item["group"] for item in side}) for side in trial.sides()) >= 25
    assert truths == {
        "skills of different kinds": 240,
        "one skill, two wordings": 21,
        "one skill, divided": 27,
        None: 12,
    }


def test_rates_count_a_refusal_and_a_reversal_and_leave_out_what_was_never_planted(saved_model):
    settings = CALIBRATION.presets["planted"].changed(
        planted_in=str(saved_model),
        **{"apart": 0, "together": 0, "one_way": 4, "amplified": 0, "planted_composites": 1},
    )
    answers = iter([("nested", "b"), ("nested", "a"), ("at chance", None), None])
    results = Results()
    for trial in plan(settings, results):
        if isinstance(trial, PlantedPair):
            said = next(answers)
            found = [Pair(tasks=("a", "b"), relation=said[0], dependent=said[1])] if said else []
        if isinstance(trial, PlantedComposite):
            refused = Parts(asked=["a", "b", "decoy"], refusal="at chance")
            found = refused if trial.route == "own route" else Parts()
        results[trial] = found
    summary = summarise(settings, results, None)
    assert re.findall(r"\d/\d", summary.headline) == ["1/3", "1/3", "0/2", "0/2", "0/1", "0/1"]
    assert summary.notes == ["Cases left out because their planting never took: 2."]
    assert summary.table[-1]["reported"] == "at chance"


def test_the_page_s_counts_and_figure_come_from_its_table(tmp_path, capsys):
    page, table = Path(__file__).parents[2] / "docs" / "calibration.md", tmp_path / "table.csv"
    table.write_bytes(page.with_suffix(".csv").read_bytes())
    main([str(table)])
    counts = re.search(r"different kinds((?: +\d+){5})", capsys.readouterr().out)[1].split()
    assert " | ".join(counts) in page.read_text("utf-8").replace("*", "")
    assert "planted one way" in table.with_suffix(".svg").read_text("utf-8")


def test_a_table_in_which_no_pair_has_a_likeness_is_still_summed_up():
    cases = pd.read_csv(Path(__file__).parents[2] / "docs" / "calibration.csv")
    pairs = cases.dropna(subset="shares_1").assign(likeness=None)
    rows = {row[0]: row for row in known._telling_apart(pairs).tables[0].rows}
    assert (rows["likeness"][1], *rows["likeness"][-2:]) == ("nan", 0, 0)
    assert float(rows["share"][1]) > 0.9
