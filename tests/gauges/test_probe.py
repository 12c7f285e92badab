import numpy as np
import pytest
import torch
from tiny import snapshot
from torch import nn

from lesion import LesionError, input_shift, linear_probe, probe_use, weight_noise, weight_sweep
from lesion.gauges.probe import Ridge


def linear(weights):
    weights = torch.as_tensor(weights, dtype=torch.float32)
    layer = nn.Linear(*weights.shape[::-1], bias=False)
    layer.weight.data = weights
    return layer


def test_ridge_solves_the_normal_equations():
    features, targets = (
        torch.randn(30, 4).double() * torch.arange(1, 5),
        torch.randn(30, 2).double(),
    )
    scaled = (features - features.mean(0)) / features.std(0)
    weights = torch.linalg.solve(scaled.T @ scaled + 3 * torch.eye(4), scaled.T @ targets)
    expected = scaled @ weights + targets.mean(0)
    torch.testing.assert_close(Ridge.fit(features, targets, 3)(features), expected)


@pytest.mark.parametrize("scale", [1e-4, 1e4])
def test_a_layer_that_holds_half_of_a_sum_explains_half_of_it_at_any_scale(scale):
    inputs = torch.randn(2000, 2)
    found = linear_probe(nn.Sequential(linear([[scale, 0]])), inputs, inputs.sum(dim=1), "0")
    assert found.metric == "r_squared"
    assert found.score["low"] < 0.5 < found.score["high"] < 0.6
    assert found.shuffled["mean"] == pytest.approx(0, abs=0.01)


def coverage(intervals, true):
    return np.mean([found["low"] <= true <= found["high"] for found in intervals])


@pytest.mark.parametrize(("classes", "true"), [(False, 0.5), (True, 0.75)])
def test_a_probes_interval_covers_where_items_come_in_groups(classes, true):
    # Half of the target is noise, and the signs of two such variables agree three times in four.
    groups, found = np.arange(800) // 4, []
    for _ in range(100):
        inputs, noise = torch.randn(2, 200, 1)[:, groups]
        targets = (inputs + noise)[:, 0] > 0 if classes else inputs + noise
        found.append(linear_probe(nn.Identity(), inputs, targets, "", groups=groups).score)
    assert coverage(found, true) >= 0.93
    assert max(own["high"] - own["low"] for own in found) < 0.45


@pytest.mark.parametrize("classes", [False, True])
def test_a_probes_interval_covers_where_the_fitted_probe_varies_too(classes):
    found = []
    for inputs, noise in zip(torch.randn(200, 50, 10), torch.randn(200, 50), strict=True):
        targets = inputs.sum(dim=1) / 10**0.5 + noise
        found.append(linear_probe(nn.Identity(), inputs, targets > 0 if classes else targets, ""))
    true = np.mean([probe.score["mean"] for probe in found])
    assert 0.88 <= coverage([probe.score for probe in found], true) < 1


@pytest.mark.parametrize("seed", [0, 1])
def test_a_probes_folds_are_unrelated_to_labels_dealt_with_its_seed(seed):
    classes = torch.from_numpy(np.random.default_rng(seed).permutation(200) % 5)
    inputs = nn.functional.one_hot(classes) + 0.01 * torch.randn(200, 5)
    assert linear_probe(nn.Identity(), inputs, classes, "", seed=seed).score["mean"] == 1


def test_the_interval_of_use_covers_a_planted_half():
    model, found = nn.Sequential(nn.Identity(), linear([[1, 1]])), []
    for _ in range(100):
        original, changed = ((inputs, inputs[:, 0]) for inputs in torch.randn(2, 100, 2))
        found.append(probe_use(model, original, changed, "0"))
    assert 0.9 <= coverage(found, 0.5) < 1


def test_exclusive_or_is_read_only_after_the_layer_that_computes_it():
    signs = torch.randint(2, (400, 2)) * 2.0 - 1
    model = nn.Sequential(linear([[1, 1], [-1, -1]]), nn.ReLU())
    inputs, before = signs + 0.05 * torch.randn(400, 2), snapshot(model)
    early, late = (linear_probe(model, inputs, signs.prod(dim=1).long(), name) for name in "01")
    assert (late.metric, late.score["mean"]) == ("accuracy", 1)
    assert max(early.score["mean"], late.shuffled["mean"]) < 0.8
    assert snapshot(model) == before


def test_repeated_inputs_and_many_features_leak_nothing():
    inputs, targets = torch.randn(60, 100).repeat(3, 1), torch.randn(60).repeat(3)
    assert linear_probe(nn.Identity(), inputs, targets, "").score["mean"] < 0.2
    assert linear_probe(nn.Identity(), inputs, targets, "", groups=range(180)).score["mean"] > 0.8


@pytest.mark.parametrize(
    ("targets", "layer", "cause"),
    [
        (torch.ones(40), "0", "vary"),
        (torch.rand(39), "0", "40 targets"),
        (torch.rand(40), "O", "no layer"),
        (torch.full((40,), torch.nan), "0", "finite"),
    ],
)
def test_a_probe_names_a_mistake(targets, layer, cause):
    with pytest.raises(LesionError, match=cause):
        linear_probe(nn.Sequential(nn.Linear(2, 2)), torch.randn(40, 2), targets, layer)


@pytest.mark.parametrize(("readout", "expected"), [([1, 0], 1), ([0, 1], 0)])
def test_use_tells_a_copy_that_the_model_reads_from_one_that_it_ignores(readout, expected):
    # The variable is the first input. The second is a noisy copy, which the probe passes over.
    variable, other, noise = torch.randn(3, 400, 1)
    one, two = (torch.cat([value, value + noise], dim=1) for value in (variable, other))
    model = nn.Sequential(nn.Identity(), linear([readout]))
    found = probe_use(model, (one, variable), (two, other), "0")
    assert found["mean"] == pytest.approx(expected, abs=1e-3)
    with pytest.raises(LesionError, match="view"):
        probe_use(model, (one, variable), (two, other), "0", pick=lambda output: output[:, [0]])


def test_weight_noise_has_the_stated_size_and_leaves_the_model_alone():
    model = linear(torch.full((200, 200), 3.0))
    before = snapshot(model)
    curve = weight_noise(model, lambda noisy: (noisy.weight - 3).std(), [0, 0.1, 0.4])
    assert [score["mean"] for score in curve.scores] == pytest.approx([0, 0.3, 1.2], rel=0.01)
    assert curve.area["mean"] == pytest.approx(0.6, rel=0.01)
    assert snapshot(model) == before


def test_rescaling_relu_units_does_not_change_fragility():
    model, inputs = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2)), torch.randn(50, 4)
    wanted = model(inputs).detach()

    def curve():
        found = weight_noise(model, lambda noisy: (noisy(inputs) - wanted).abs().mean(), [0, 0.3])
        return [score["mean"] for score in found.scores]

    before, scale = curve(), torch.logspace(-2, 2, 8)
    model[0].weight.data *= scale[:, None]
    model[0].bias.data *= scale
    model[2].weight.data /= scale
    assert curve() == pytest.approx(before, abs=1e-5)
    assert before[0] < 1e-5 < 0.01 < before[1]


def test_input_noise_flips_a_sign_as_often_as_the_normal_law_says():
    inputs = torch.tensor([1.0, -1.0]).repeat(5000)
    curve = input_shift(
        nn.Identity(), inputs, lambda m, x: (m(x) * inputs > 0).float().mean(), [0, 1]
    )
    assert [score["mean"] for score in curve.scores] == pytest.approx([1, 0.8413], abs=0.005)


def test_a_sweep_moves_one_weight_and_puts_it_back():
    model = linear([[1, 2], [3, 4]])
    swept = weight_sweep(model, torch.tensor([[1.0, 10]]), "weight", (0, 1), [-1, 1])
    assert swept.tolist() == [[[11, 43]], [[31, 43]]]
    assert model.weight.tolist() == [[1, 2], [3, 4]]
    with pytest.raises(LesionError, match="no entry"):
        weight_sweep(model, torch.ones(1, 2), "weight", (0,))
