import json

import pytest
import torch
from lesion.dissociation import finding
from lesion.dissociation.folds import Folds, held_out
from lesion.dissociation.setup import pool_of
from lesion.search.blind import Knockouts
from tiny import planted, sign_task, sign_tasks, snapshot
from torch import nn

from lesion import (
    Classify,
    LesionError,
    LesionWarning,
    Mask,
    Search,
    dissociate,
    evaluate,
    export,
    masked,
    score,
)


@pytest.mark.parametrize("factors", [2, 3])
def test_planted_modules_are_found(factors):
    model, tasks = planted(factors).train(), sign_tasks(factors)
    before, result = snapshot(model), dissociate(model, tasks)
    assert (result.verdict, result.relation("b", "a")) == ("double", "separate")
    assert snapshot(model) == before
    for factor, name in enumerate(tasks):
        assert torch.equal(result.masks[name]["2"], torch.arange(8 * factors) % factors != factor)
        assert result.summary["tasks"][name]["controls"]["shuffled"]["selectivity"] < 0.2
    with masked(model, result.masks["a"]):
        assert score(model, tasks["a"])["accuracy"] < 0.6
        assert score(model, tasks["b"])["accuracy"] > 0.95


def test_neurons_that_carry_both_factors_are_shared():
    result = dissociate(planted(entangled=True), sign_tasks())
    assert (result.verdict, result.relation("a", "b")) == ("none", "shared")
    assert str(result).startswith("none: a and b run on shared neurons")


def test_a_skill_that_builds_on_another_is_nested():
    model = nn.Sequential(nn.Linear(2, 24), nn.ReLU(), nn.Linear(24, 6), nn.ReLU(), nn.Linear(6, 4))
    first = planted(copies=6)
    with torch.no_grad():
        model[0].load_state_dict(first[0].state_dict())
        # The second layer passes a on, and has one neuron for each pattern of a and b.
        a, b = (first[2].weight[row] / 6 for row in (1, 3))
        model[2].weight.copy_(torch.stack([a, -a, a + b, -a - b, a - b, b - a]))
        model[2].bias.copy_(torch.tensor([0, 0, -1, -1, -1, -1]))
        model[4].weight.zero_()[[1, 3]] = torch.tensor(
            [[1, -1, 0, 0, 0, 0], [0, 0, -1, -1, 1, 1.0]]
        )
        model[4].bias.zero_()
    inputs = torch.randn(400, 2).sign() + 0.1 * torch.randn(400, 2)
    either = Classify(inputs, inputs.prod(dim=1) < 0, logits=lambda out: out[:, 2:])
    tasks = {"a": sign_task(inputs, 0), "either": either}
    full = Mask.full(model)
    masks = {
        "a": full.replace({"2": torch.arange(24) % 2 == 1}),
        "either": full.replace({"4": torch.arange(6) < 2}),
    }
    (relation,) = evaluate(model, tasks, masks).relations
    assert (relation.relation, relation.dependent) == ("nested", "either")


def test_a_search_that_does_nothing_gives_no_verdict(monkeypatch):
    monkeypatch.setattr(finding, "blind_knockout", lambda *_: Knockouts(*torch.tensor([[0], [0]])))
    result = dissociate(planted(), sign_tasks())
    assert result.verdict == "inconclusive"
    assert "no sure damage" in result.reasons[0]


def test_the_order_of_the_tasks_and_a_further_replicate_change_no_mask():
    model, tasks = planted(entangled=True), sign_tasks()
    search = Search(method="hard-concrete", steps=4)
    first = dissociate(model, tasks, search=search, mask_seeds=2)
    second = dissociate(model, dict(reversed(tasks.items())), search=search)
    assert {name: masks[:2] for name, masks in second.seed_masks.items()} == first.seed_masks
    assert list(second.tasks) == list(second.tasks["a"].damage) == ["b", "a"]


def test_replicates_of_attribution_differ_in_their_items():
    model, search = planted(entangled=True, copies=16), Search(method="attribution")
    model[0].weight.data += 0.3 * torch.randn(64, 2)
    assert len(set(dissociate(model, sign_tasks(), search=search, size=16).seed_masks["a"])) == 3


def test_unbalanced_items_and_a_wild_input_leave_modules_separate():
    inputs = torch.randn(400, 2)
    inputs[:, 1] = inputs[:, 1].abs() * torch.where(torch.arange(400) < 340, 1, -1)
    inputs[:40:10] *= 3000
    result = dissociate(planted(), {"a": sign_task(inputs, 0), "b": sign_task(inputs, 1)})
    assert result.verdict == "double"
    assert result.tasks["b"].damage["b"]["mean"] > 0.9


@pytest.mark.parametrize("spoil", [torch.Tensor.detach, torch.sign])
def test_a_task_without_a_gradient_is_refused_by_name(spoil):
    tasks = sign_tasks()
    margins = tasks["b"].margins
    tasks["b"].margins = lambda model, rows: spoil(margins(model, rows))
    with pytest.raises(LesionError, match=r"task 'b'.*no gradient"):
        dissociate(planted(), tasks)


@pytest.mark.parametrize("ablation", ["mean", "zero"])
def test_the_saved_mask_gives_the_reports_figures(ablation):
    model, tasks = planted(entangled=True), sign_tasks()
    result = dissociate(model, tasks, ablation=ablation, size=5)
    mask, items = result.masks["a"], result.items
    assert (mask.means is None) == (ablation == "zero")
    for name, task in tasks.items():
        with masked(model, mask):
            found = score(model, task)
        assert found["accuracy"] == result.tasks["a"].knockout.accuracy[name] < 1
        stored = items["without a@saved"][items["task"] == name].tolist()
        assert found["margins"] == pytest.approx(stored, abs=1e-5)
        assert score(export(model, mask), task)["margins"] == pytest.approx(stored, abs=1e-5)


def test_given_masks_are_judged_without_a_search():
    model, tasks = planted(), sign_tasks()
    own = Mask.without(model, [f"2.N{unit}" for unit in range(0, 16, 2)])
    alone = evaluate(model, tasks, {"a": own})
    assert (alone.verdict, alone.relation("a", "b"), list(alone.tasks)) == (
        "single",
        "unclear",
        ["a"],
    )
    assert alone.tasks["a"].items["test"] == 400
    assert (
        alone.tasks["a"].controls["random"].selectivity < 0.3 < alone.tasks["a"].selectivity["low"]
    )
    assert evaluate(model, tasks, {"a": own, "b": ~own}).verdict == "double"
    assert evaluate(model, tasks, {"a": ~own, "b": own}).verdict == "inconclusive"
    for masks, cause in [
        ({"c": own}, "'c', which is no task"),
        ({"a": Mask.full(model)}, "removes some units"),
        ({"a": own, "b": ~Mask.full(model, "weight")}, "one unit"),
        ({"a": ~Mask.full(planted(3))}, "another model"),
    ]:
        with pytest.raises(LesionError, match=cause):
            evaluate(model, tasks, masks)


def test_a_knockout_that_does_not_carry_over_is_reported():
    inputs = torch.randn(200, 2)
    others = {"a": sign_task(inputs, 0), "b": sign_task(inputs, 0)}
    with pytest.warns(LesionWarning, match="knockout of b doesn't carry over"):
        result = dissociate(planted(), sign_tasks(), transfer=others)
    assert len(result.cautions) == 1
    assert (
        result.tasks["a"].transfer.damage["low"]
        > 0.7
        > 0.1
        > result.tasks["b"].transfer.damage["high"]
    )


def test_a_task_that_survives_on_a_faint_leak_has_not_survived():
    class Leaky(nn.Sequential):
        def forward(self, x):
            return super().forward(x) + 1e-4 * x[:, :1] * torch.tensor([-1, 1, 0, 0])

    model = Leaky(*planted(entangled=True))
    nn.init.zeros_(model[2].bias)
    model[0].bias.data -= 1
    inputs = torch.randn(400, 2).sign() + 0.1 * torch.randn(400, 2)
    result = dissociate(
        model, {"a": sign_task(inputs, 0), "b": sign_task(inputs, 1)}, size=8, ablation="zero"
    )
    assert result.tasks["b"].selectivity["low"] > 0.2
    assert result.tasks["b"].firm_damage["a"] > 0.4 > result.tasks["b"].damage["a"]["high"]
    assert result.verdict == "none"


def test_two_halves_of_one_task_fall_together():
    inputs = torch.randn(800, 2)
    result = dissociate(
        planted(), {"a": sign_task(inputs[::2], 0), "b": sign_task(inputs[1::2], 0)}
    )
    assert result.verdict == "none"


def test_the_two_answers_of_one_task_are_not_two_skills():
    inputs = torch.randn(800, 2)
    tasks = {
        name: sign_task(inputs[inputs[:, 0] * sign > 0], 0) for name, sign in [("a", 1), ("b", -1)]
    }
    result = dissociate(planted(), tasks, ablation="zero")
    assert result.summary["tasks"]["a"]["selectivity"]["low"] > 0.2
    assert result.verdict == "inconclusive"
    assert "lie one way" in result.summary["reasons"][0]


def test_keep_masks_come_with_an_untrained_control():
    result = dissociate(planted(), sign_tasks(), objective="keep")
    task = result.summary["tasks"]["a"]
    assert task["kept_accuracy"]["a"] > 0.9 > 0.6 > task["kept_accuracy"]["b"]
    assert set(task["controls"]) == {"random", "shuffled", "untrained"}


def test_readout_weights_are_searched_only_when_asked_for():
    model, tasks = planted(entangled=True), sign_tasks()
    assert list(dissociate(model, tasks, unit="weight", size=2).masks["a"]) == ["0.weight"]
    with pytest.warns(LesionWarning, match="readout"):
        assert dissociate(model, tasks, unit="weight", include="2.weight").verdict == "double"


@pytest.mark.parametrize(("size", "removed"), [(3, 3), (0.25, 4)])
def test_a_given_size_is_met(size, removed):
    result = dissociate(planted(), sign_tasks(), size=size)
    assert [mask.removed for mask in result.masks.values()] == [removed, removed]


def test_gates_that_did_not_settle_are_reported():
    with pytest.warns(LesionWarning, match=r"didn't settle.*\d with soft.*\d with hard"):
        dissociate(planted(), sign_tasks(), search=Search(steps=2, learning_rate=1e-6))


def test_a_users_own_metric():
    class Close:
        chance = 0.5
        inputs = torch.randn(300, 2)

        def __init__(self, factor):
            self.factor = factor

        def __len__(self):
            return len(self.inputs)

        def margins(self, model, rows):
            x = self.inputs[rows]
            return model(x)[:, 2 * self.factor + 1] * x[:, self.factor].sign()

    assert dissociate(planted(), {"a": Close(0), "b": Close(1)}).verdict == "double"


def test_a_half_precision_model_is_scored_in_float32():
    model, tasks = planted().bfloat16(), sign_tasks()
    result = dissociate(model, tasks)
    assert model[0].weight.dtype == torch.bfloat16
    half, full = (
        json.loads(json.dumps(found.summary["tasks"]), parse_float=lambda n: round(float(n), 6))
        for found in (result, dissociate(model.float(), tasks))
    )
    assert half == full


def test_a_replicate_never_sees_the_items_that_it_is_tested_on():
    model, tasks = planted(entangled=True), sign_tasks()
    first = dissociate(model, tasks)
    tested = first.items["without a@0"].notna().to_numpy()
    assert first.items.filter(regex=r"without a@\d").notna().sum(axis=1).eq(1).all()
    folds = Folds.of(pool_of(model, tasks), 0)
    assert tested.nonzero()[0].tolist() == folds.sample(None, held_out(0)).tolist()
    # Swapping as many labels each way leaves the weights of the answers as they were.
    labels = tasks["a"].labels
    for row in [
        r for label in (0, 1) for r in (tested[:400] & (labels == label).numpy()).nonzero()[0][:25]
    ]:
        labels[row] = 1 - labels[row]
    second = dissociate(model, tasks)
    same = [
        torch.equal(a["2"], b["2"])
        for a, b in zip(first.seed_masks["a"], second.seed_masks["a"], strict=True)
    ]
    assert same[0]
    assert not all(same)


def test_mistakes_stop_the_run_before_it_claims_a_folder(tmp_path):
    tasks, out = sign_tasks(), tmp_path / "run"
    guessing = Classify(torch.randn(400, 2), torch.arange(400) % 2, logits=lambda out: out[:, :2])
    for given, options, cause in [
        ({**tasks, "c": guessing}, {}, "not clearly above chance on 'c'"),
        ({"a": tasks["a"]}, {}, "from 2 to 16 tasks"),
        ({"a": tasks["a"], "A": tasks["b"]}, {}, "case"),
        (sign_tasks(items=10), {}, "too few items"),
        (tasks, {"size": 99}, "size must be"),
        (tasks, {"unit": "head"}, "no heads"),
    ]:
        with pytest.raises(LesionError, match=cause):
            dissociate(planted(), given, out=out, **options)
    assert not out.exists()
    with pytest.raises(LesionError, match="only embeddings and readouts"):
        dissociate(nn.Linear(2, 4), tasks, unit="weight")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("unit", ["neuron", "weight"])
def test_cuda_repeats_and_agrees_with_the_cpu(unit):
    on_cpu = dissociate(planted(), sign_tasks(), unit=unit)
    first, second = (dissociate(planted().cuda(), sign_tasks(), unit=unit) for _ in range(2))
    assert first.summary["tasks"] == second.summary["tasks"]
    assert first.verdict == on_cpu.verdict
