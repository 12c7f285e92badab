import pytest
import torch
from tiny import planted, sign_task, sign_tasks, snapshot
from torch import nn

from lesion import Classify, LesionError, LesionWarning, Search, dissociate, masked, score


@pytest.mark.parametrize("factors", [2, 3])
def test_planted_modules_are_found(factors):
    model, tasks = planted(factors).train(), sign_tasks(factors)
    before, result = snapshot(model), dissociate(model, tasks)
    assert result.verdict == "double"
    assert snapshot(model) == before
    for factor, name in enumerate(tasks):
        assert torch.equal(result.masks[name]["2"], torch.arange(8 * factors) % factors != factor)
        assert result.summary["tasks"][name]["controls"]["shuffled"]["selectivity"] < 0.2
    with masked(model, result.masks["a"]):
        assert score(model, tasks["a"])["accuracy"] < 0.6
        assert score(model, tasks["b"])["accuracy"] > 0.95


def test_neurons_that_carry_both_factors_are_not_separated():
    assert dissociate(planted(entangled=True), sign_tasks()).verdict in ("none", "inconclusive")


def test_a_task_that_survives_on_a_faint_leak_has_not_survived():
    class Leaky(nn.Sequential):
        def forward(self, x):
            return super().forward(x) + 1e-4 * x[:, :1] * torch.tensor([-1, 1, 0, 0])

    model = Leaky(*planted(entangled=True))
    nn.init.zeros_(model[2].bias)
    model[0].bias.data -= 1
    inputs = torch.randn(400, 2).sign() + 0.1 * torch.randn(400, 2)
    result = dissociate(model, {"a": sign_task(inputs, 0), "b": sign_task(inputs, 1)}, size=8)
    assert result.summary["tasks"]["b"]["selectivity"]["low"] > 0.2
    assert result.verdict == "inconclusive"


def test_two_halves_of_one_task_fall_together():
    inputs = torch.randn(3000, 2)
    result = dissociate(
        planted(), {"a": sign_task(inputs[::2], 0), "b": sign_task(inputs[1::2], 0)}
    )
    assert result.verdict == "none"


def test_the_two_answers_of_one_task_are_not_two_skills():
    inputs = torch.randn(800, 2)
    tasks = {
        name: sign_task(inputs[inputs[:, 0] * sign > 0], 0) for name, sign in [("a", 1), ("b", -1)]
    }
    result = dissociate(planted(), tasks)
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
    assert list(dissociate(model, tasks, unit="weight").masks["a"]) == ["0.weight"]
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
    assert result.summary["tasks"] == dissociate(model.float(), tasks).summary["tasks"]


def test_the_test_split_plays_no_part_in_finding_masks():
    from lesion.dissociation.splits import TEST, split_by_group
    from lesion.tasks.pool import Pool

    model, tasks = planted(entangled=True), sign_tasks()
    first = dissociate(model, tasks)
    test = split_by_group(Pool(model, tasks), 0).items(TEST, 0)
    tasks["a"].labels[test] = 1 - tasks["a"].labels[test]
    second = dissociate(model, tasks)
    assert first.masks == second.masks
    assert second.verdict == "inconclusive"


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
