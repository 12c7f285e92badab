"""Whole maps of planted networks."""

import copy
import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import tiny
import torch

from lesion import (
    Classify,
    LesionError,
    LesionWarning,
    MapSeries,
    Mask,
    SkillMap,
    dissociate,
    evaluate,
    masked,
    read_table,
    score,
    skill_map,
)
from lesion.models.copies import seeded
from lesion.studies.calibration.families import FAMILIES, Specimen
from lesion.studies.calibration.grouped import grouped_network


def mapped(model, tasks, **options):
    return skill_map(model, tasks, progress=False, **options)


def as_sets(groups):
    return set(map(frozenset, groups))


def true_groups(truth):
    groups = ([name for name in truth if truth[name] == group] for group in truth.values())
    return as_sets(group for group in groups if len(group) > 1)


@pytest.fixture
def no_page(monkeypatch):
    monkeypatch.setattr("lesion.report.run.write_report", lambda *_: None)


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """Twelve skills, a task that the network can't do, and one with too few items."""
    with seeded(0):
        network, tasks, truth = grouped_network([4, 4, 3, 1], "one rule")
        inputs = torch.randn(400, 12)
        tasks["<b>$noise$"] = Classify(inputs, torch.rand(400) < 0.5, logits=lambda out: out[:, 0])
        tasks["few"] = Classify(inputs[:10], inputs[:10, 0] > 0, logits=lambda out: out[:, 0])
    folder, before = tmp_path_factory.mktemp("map"), tiny.snapshot(network)
    found = mapped(network, tasks, out=folder)
    assert tiny.snapshot(network) == before
    return network, tasks, truth, found, folder


def test_planted_groups_are_recovered_and_a_lone_skill_stays_alone(planted):
    _, _, truth, found, _ = planted
    assert as_sets(found.groups) == true_groups(truth)
    assert found.skills[:11] == [name for group in found.groups for name in group]
    for relation in found.relations:
        together = len(set(map(truth.get, relation.tasks))) == 1
        assert (relation.measured, relation.linked) == (True, together)
        assert relation.relation in (["shared"] if together else ["separate", None])
    assert sum(relation.relation is not None for relation in found.relations) == 45
    for group in found.group_details:
        assert group.stability > 0.9
        assert group.within > 0.6 > 0.1 > group.beyond
        assert not group.explained_by_surface


def test_a_groups_shared_units_carry_its_skills_and_no_others(planted):
    network, tasks, _, found, _ = planted
    group = found.group_details[0]
    assert sum(group.by_site.values()) == len(group.units)
    for name in found.skills:
        with masked(network, Mask.without(network, group.units)):
            left = np.mean(score(network, tasks[name])["margins"])
        share = left / np.mean(score(network, tasks[name])["margins"])
        assert share < 0.4 if name in group.skills else share > 0.9


def test_tasks_that_cannot_be_mapped_are_set_aside_with_their_reasons(planted):
    found = planted[3]
    assert found.skipped.keys() == {"<b>$noise$", "few"}
    assert "above chance" in found.skipped["<b>$noise$"]
    assert "too few items" in found.skipped["few"]
    assert found.relation("few", "skill 0") == "unclear"
    with pytest.raises(LesionError, match="no task 'skil 0'"):
        found.relation("few", "skil 0")


def test_a_saved_mask_repeats_its_row_of_the_map(planted):
    network, tasks, _, found, _ = planted
    name, some = found.skills[0], found.skills[::2]
    given = {name: found.masks[name]}
    again = evaluate(network, {n: tasks[n] for n in some}, given, ablation="twin").tasks[name]
    losses = [again.margin_loss[task]["mean"] for task in some]
    own = found.by_task(name)[name].loss["mean"]
    expected = [own * share for share in found.shares.loc[name, some]]
    assert losses == pytest.approx(expected, abs=0.1)


def test_groups_of_different_rules_in_the_same_neurons_are_recovered():
    network, tasks, truth = grouped_network([4, 3, 3, 1], "mixed rules", items=100)
    assert as_sets(mapped(network, tasks, judged=0).groups) == true_groups(truth)


def test_a_large_map_estimates_small_shares_and_gives_a_word_only_where_it_measured():
    network, tasks, truth = grouped_network([3] * 6, "one rule", items=100)
    found = mapped(network, tasks, judged=20)
    assert as_sets(found.groups) == true_groups(truth)
    areas = found.cells.query("units == 'area'")
    together = areas["knockout"].map(truth) == areas["task"].map(truth)
    assert (areas["items"][together] > 0).all()
    assert (areas["items"][~together] > 0).sum() == found.estimate_errors["small"].cells == 60
    assert areas["share"][~together].abs().max() < 0.05
    assert areas["estimate"].tolist() == pytest.approx(areas["share"].tolist(), abs=0.1)

    both = found.cells.query("units == 'both'")
    worded = {tuple(r.tasks): r for r in found.relations if r.relation}
    assert set(worded) == set(zip(both["knockout"], both["against"], strict=True))
    assert sum(truth[one] == truth[other] for one, other in worded) == 18
    assert all(relation.measured for relation in worded.values())
    one, other = areas.query("items == 0").iloc[0][["knockout", "task"]]
    with pytest.warns(LesionWarning, match="only estimated"):
        found.share(one, other)
    with pytest.warns(LesionWarning, match="no word"):
        assert found.relation(one, other) == "unclear"


@pytest.mark.parametrize("rules", ["one rule", "mixed rules"])
def test_a_pair_gets_the_same_shares_and_word_from_a_map_as_from_dissociate(rules):
    network, tasks, _ = grouped_network([2, 2, 1], rules, items=200)
    found, verdict = mapped(network, tasks), dissociate(network, tasks, progress=False)
    relations = [pair.relation for pair in verdict.relations]
    assert [found.relation(*pair.tasks) for pair in verdict.relations] == relations
    assert relations.count("separate") == 8
    assert [found.pair(*pair.tasks).shares for pair in verdict.relations] == [
        pair.shares for pair in verdict.relations
    ]


def test_a_second_look_gives_the_shares_of_dissociate(monkeypatch):
    """The map has scored only 96 of each task's items intact by then."""
    network, tasks, _ = grouped_network([2], "one rule", items=300)
    one, other = tasks
    assert mapped(network, tasks, judged=0).baselines[other].items == 96
    monkeypatch.setattr("lesion.experiment.relations.over", lambda *_: None)
    found, verdict = mapped(network, tasks), dissociate(network, tasks, progress=False)
    assert found.square("items").at[one, other] == 300
    assert found.share(one, other) == pytest.approx(verdict.share(one, other), abs=1e-5)


def test_the_classes_of_one_classifier_are_not_skills_apart():
    inputs = torch.randn(800, 2)
    tasks = {str(sign): tiny.sign_task(inputs[inputs[:, 0] * sign > 0], 0) for sign in (1, -1)}
    found = mapped(tiny.planted(), tasks)
    assert found.relation("1", "-1") == dissociate(tiny.planted(), tasks).relation("1", "-1")
    assert all("lie one way" in found.skipped[name] for name in tasks)


def test_skills_with_neurons_of_their_own_form_no_group():
    found = mapped(*grouped_network([1] * 6, "mixed rules", decoys=0)[:2], judged=0)
    assert (len(found.skills), found.groups) == (6, [])


def test_a_skill_that_partly_bypasses_the_units_does_not_sweep_up_those_of_others():
    network, tasks, _ = grouped_network([1] * 4, "one rule", decoys=0)

    class Bypassed(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = network
            self.direct = (network(torch.eye(4)) - network(-torch.eye(4))).detach() / 4

        def forward(self, inputs):
            return self.network(inputs) + inputs @ self.direct

    found = mapped(Bypassed(), tasks)
    assert {relation.relation for relation in found.relations} == {"separate"}
    assert all(0.45 < found.by_task(name)[name].loss["mean"] < 0.7 for name in tasks)


def test_a_skill_that_builds_on_another_is_a_one_way_dependence():
    specimen = Specimen(FAMILIES["nested"], "mlp")
    found = mapped(specimen.network, specimen.tasks(400))
    assert [(r.relation, r.dependent, r.measured) for r in found.relations] == [
        ("nested", "b", True)
    ]
    assert "b needs the units of a" in str(found)
    assert "nested" in found._repr_html_()


def test_adding_a_task_reuses_the_work_and_gives_the_map_of_a_fresh_run(planted, tmp_path, no_page):
    network, tasks, _, whole, _ = planted
    fewer = {name: tasks[name] for name in reversed(tasks) if name != "skill 0"}
    mapped(network, fewer, out=tmp_path)
    stamps = {path: path.stat().st_mtime_ns for path in tmp_path.glob("trials/*/trial.json")}
    grown = mapped(network, tasks, out=tmp_path)
    new = set(tmp_path.glob("trials/*/trial.json")) - set(stamps)
    assert all(path.stat().st_mtime_ns == stamp for path, stamp in stamps.items())
    assert [path.parent.name[:4] for path in new].count("rank") == 1
    assert len(new) < len(stamps) / 2
    pd.testing.assert_frame_equal(grown.cells, whole.cells)

    with pytest.raises(LesionError, match="seed was 0, now 1"):
        mapped(network, tasks, out=tmp_path, seed=1)
    # The same items, but another output is read: no checksum shows that.
    changed = copy.copy(tasks["skill 0"])
    changed._pick = lambda *given: -tasks["skill 0"]._pick(*given)
    with pytest.raises(LesionError, match="scores 'skill 0' differently"):
        mapped(network, tasks | {"skill 0": changed}, out=tmp_path)


def test_a_map_opens_as_it_was_saved(planted, tmp_path):
    found, folder = planted[3:]
    loaded = SkillMap.load(folder)
    assert loaded == found
    assert loaded.masks == found.masks
    for table in ("cells", "units", "items"):
        pd.testing.assert_frame_equal(
            getattr(loaded, table), getattr(found, table), check_dtype=False
        )
    stored = json.loads((folder / "result.json").read_text())
    assert stored["groups"] == found.groups
    assert len(stored["relations"]) == 66
    scored = read_table(folder).groupby("task").size().to_dict()
    assert scored == {name: own.items for name, own in found.baselines.items()}
    assert {96} <= set(scored.values()) <= {96, 400}  # 400 if a first look left a doubt.

    shutil.copytree(folder, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("trials"))
    (tmp_path / "cells.csv").write_text("knockout,task\n")
    with pytest.raises(LesionError, match=r"cells\.csv has changed"):
        SkillMap.load(tmp_path)


def test_the_page_gives_every_cell_to_the_pointer_and_keeps_names_as_text(planted):
    found, html = planted[3], (planted[4] / "report.html").read_text()
    tips = re.findall(r'<rect x="(\d+)" y="(\d+)"[^>]*>\s*<title>(.*?)</title>', html, re.DOTALL)
    assert len(tips) == 144
    for column, row, text in tips:
        knockout, task = found.skills[int(row)], found.skills[int(column)]
        assert text.startswith(f"{found.shares.at[knockout, task]:z.2f} [")
        assert f"of {task}\ngoes with the units of {knockout}\nmeasured" in text
    assert "&lt;b&gt;$noise$" in html
    assert "<b>$noise" not in html
    assert (planted[4] / "figures" / "map.pdf").exists()


def test_a_series_tells_when_skills_appear_and_come_apart(tmp_path):
    def network(reads):
        reads = torch.tensor(reads).repeat(4, 1)
        model = tiny.nn.Sequential(tiny.nn.Linear(3, 64), tiny.nn.ReLU(), tiny.nn.Linear(64, 3))
        weights = torch.zeros(64, 3)
        weights[: 2 * len(reads)] = torch.cat([reads, -reads])
        state = {"0.weight": weights, "2.weight": weights.T}
        model.load_state_dict(state | {"0.bias": torch.zeros(64), "2.bias": torch.zeros(3)})
        return model

    signs, tasks = torch.randn(200).sign() * (1 + torch.rand(200)), {}
    for column, name in enumerate("abc"):
        inputs = signs[:, None] * torch.eye(3)[column]
        tasks[name] = Classify(inputs, signs > 0, logits=lambda out, at=column: out[:, at])
    wrong = network([[1.0, 1, 1]])
    wrong[2].weight.data.neg_()
    models = {"..": wrong, "one": network([[1.0, 1, 0]]), "two": network(torch.eye(3).tolist())}
    series = MapSeries.of({name: mapped(model, tasks) for name, model in models.items()})
    assert series.maps[".."].skills == []
    assert series.appears == {"a": "one", "b": "one", "c": "two"}
    assert [tuple(dict(c).values())[:4] for c in series.changes] == [
        (["a", "b"], "apart", "one", "two")
    ]
    series.save(tmp_path)
    assert MapSeries.load(tmp_path) == series
    assert "When two skills come apart" in (tmp_path / "report.html").read_text()
    assert "nothing to map" in series.maps[".."]._repr_html_()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda tasks: {"a": tasks["a"]}, "from 2 to 500"),
        (lambda tasks: dict.fromkeys(map(str, range(501)), tasks["a"]), "from 2 to 500"),
        (lambda tasks: {"a": 1, "b": 2}, "no task can be used"),
    ],
)
def test_bad_tasks_are_refused_before_the_folder_is_made(change, cause, tmp_path):
    with pytest.raises(LesionError, match=cause):
        mapped(tiny.planted(), change(tiny.sign_tasks()), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()
