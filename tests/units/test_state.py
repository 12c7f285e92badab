import copy
import ctypes
from functools import partial

import accelerate
import pytest
import torch
from tiny import build, logits, planted, sign_tasks, snapshot
from torch import nn
from torch.nn.attention import _cur_sdpa_kernel_backends
from torch.testing import assert_close

from lesion import LesionError, Mask, export, masked, score
from lesion.models.copies import fingerprint, untrained_twin
from lesion.units.gating import gated
from lesion.units.state import frozen, repeatable_cuda, true_float32


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(
    ("family", "unit"),
    [("neox", "neuron"), ("gpt2", "weight"), ("mixtral", "neuron"), ("resnet", "neuron")],
)
def test_half_precision_gives_the_numbers_of_a_float32_copy(family, unit, dtype, monkeypatch):
    monkeypatch.setattr("lesion.products.PIECE", 100)
    half = build(family).to(dtype)
    before, layout = snapshot(half), Mask.full(half, unit).layout
    means = {
        site.name: torch.randn(site.features) for site in layout.sites if site.side != "weight"
    }
    mask = Mask(layout, torch.arange(layout.size) % 3 > 0, means)

    def numbers(model):
        gates = torch.linspace(0.5, 1, layout.size, requires_grad=True)
        with masked(model, mask), frozen(model):
            entered_first = logits(model)
        with frozen(model):
            with gated(model, layout, gates, means):
                logits(model).mean().backward()
            with masked(model, mask), torch.inference_mode():
                return entered_first, logits(model), gates.grad

    assert_close(numbers(half), numbers(copy.deepcopy(half).float()), atol=1e-4, rtol=1e-4)
    assert snapshot(half) == before


def test_a_backward_pass_holds_no_float32_copy_of_a_weight():
    model, saved = build("llama").bfloat16(), []
    layout, shapes = Mask.full(model).layout, {p.shape for p in model.parameters() if p.ndim > 1}
    own = {parameter.untyped_storage().data_ptr() for parameter in model.parameters()}
    watched = torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None)
    with frozen(model), gated(model, layout, torch.ones(layout.size, requires_grad=True)), watched:
        logits(model)
    matrices = [t for t in saved if t.shape in shapes or t.shape[::-1] in shapes]
    assert matrices
    assert {matrix.untyped_storage().data_ptr() for matrix in matrices} <= own


def test_a_kernel_that_reads_a_half_precision_weights_memory_is_refused():
    model, task = planted().bfloat16(), sign_tasks(items=8)["a"]
    model[2].register_forward_pre_hook(lambda layer, _: (layer.weight.T.data_ptr(), None)[1])
    with pytest.raises(LesionError, match=r"kernel of its own.*model\.float"):
        score(model, task)
    score(model.float(), task)


def test_a_kernel_may_read_the_memory_of_a_norms_weight():
    def like_liger(norm, states):
        weight = (ctypes.c_float * len(norm.weight)).from_address(norm.weight.data_ptr())
        return nn.functional.rms_norm(states, [16], torch.tensor(weight[:]), norm.variance_epsilon)

    model = build("llama").bfloat16()
    nn.init.normal_(model.model.norm.weight)
    expected = logits(copy.deepcopy(model).float())
    model.model.norm.forward = partial(like_liger, model.model.norm)
    with frozen(model):
        assert_close(logits(model), expected)


class WithKernels(nn.Linear):
    """Picks its kernels as a transformers model does."""

    kernels_mode = None

    def train(self, mode=True):
        self.kernels_mode = "training" if mode else "inference"
        return super().train(mode)


@pytest.mark.parametrize("training", [True, False])
def test_the_users_choice_of_kernels_stands(training):
    model = nn.Sequential(WithKernels(2, 2)).train(training)
    model[0].kernels_mode = "training"
    with frozen(model):
        assert (model[0].training, model[0].kernels_mode) == (False, "training")
    assert (model[0].training, model[0].kernels_mode) == (training, "training")


def test_copies_and_fingerprints_are_the_same_inside_frozen():
    model = build("gpt2").bfloat16()
    outside, twin = fingerprint(model), untrained_twin(model, 0).float()
    with frozen(model):
        assert fingerprint(model) == outside
        assert_close(logits(untrained_twin(model, 0)), logits(twin))


def test_a_half_precision_model_that_is_recurrent_or_compiled():
    recurrent, x = nn.LSTM(2, 3).bfloat16(), torch.randn(4, 2)
    with frozen(recurrent):
        states = recurrent(x)[0]
    assert recurrent(x.bfloat16())[0].dtype == torch.bfloat16
    assert_close(states, recurrent.float()(x)[0])
    model, task = planted().bfloat16(), sign_tasks(items=8)["a"]
    margins = score(torch.compile(model, backend="aot_eager"), task)["margins"]
    with torch.inference_mode():
        assert score(model, task)["margins"] == margins
    assert margins == pytest.approx(score(model.float(), task)["margins"])


def test_a_graph_compiled_earlier_sees_means_that_no_bias_can_hold():
    model, x = planted(), torch.randn(1, 2)
    model[2].bias = None
    (compiled := torch.compile(model, backend="aot_eager"))(x)
    with masked(compiled, (~Mask.full(model)).with_means({"2": torch.arange(16)})):
        held = compiled(x)[0]
    assert_close(held, model[2](torch.arange(16.0)))


def test_autocast_neither_hides_a_mask_nor_prolongs_it():
    model, x, task = planted(), torch.randn(5, 2), sign_tasks(items=8)["a"]
    exact = score(model, task)
    with torch.autocast("cpu"):
        intact = model(x)
        with masked(model, ~Mask.full(model)):
            assert torch.equal(model(x), model[2].bias.bfloat16().expand(5, 4))
        assert torch.equal(model(x), intact)
        assert score(model, task) == exact


def test_offloaded_layers_are_refused():
    model, task = planted(), sign_tasks(items=8)["a"]
    mask = ~Mask.full(model)
    accelerate.cpu_offload(model[2], execution_device="cpu")
    for use in (
        lambda: export(model, mask),
        masked(model, mask).__enter__,
        lambda: score(model, task),
    ):
        with pytest.raises(LesionError, match=r"'2\.weight'.*offloads"):
            use()


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        self.seen = {"hidden": [self.up(x).relu()]}
        return self.down(self.seen["hidden"][0])


def test_a_model_may_keep_an_activation():
    model, x = Remembering(), torch.randn(4)
    before = Mask.full(model)
    model(x)
    assert Mask.full(model) == before
    assert_close(export(model, ~before)(x), model.down.bias)


@pytest.mark.parametrize("set_by", ["the old call", "the new switch", "both"])
def test_tf32_is_off_inside_and_as_it_was_afterwards(set_by):
    backends = torch.backends
    switches = [backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul]

    def state():
        cudnn = (backends.cudnn.enabled, backends.cudnn.deterministic)
        return [switch.fp32_precision for switch in switches], cudnn, _cur_sdpa_kernel_backends()

    try:
        if set_by != "the new switch":
            torch.set_float32_matmul_precision("high")
        if set_by != "the old call":
            backends.fp32_precision = "tf32"
        before = state()
        with true_float32(cuda=True), repeatable_cuda(planted()):
            precisions, cudnn, kernels = state()
            # Each of these raises if the old and the new switches disagree.
            assert not backends.cuda.matmul.allow_tf32
            assert not backends.cudnn.allow_tf32
            assert torch.get_float32_matmul_precision() == "highest"
        if set_by == "the old call":
            assert (torch.get_float32_matmul_precision(), backends.cudnn.allow_tf32) == (
                "high",
                True,
            )
        assert state() == before
        assert (before[0][0], precisions) == ("tf32", ["ieee"] * 3)
        assert (cudnn, [kernel.name for kernel in kernels]) == ((True, True), ["MATH"])
    finally:
        torch.set_float32_matmul_precision("highest")
        for switch in (backends, backends.cuda.matmul, backends.mkldnn.matmul):
            switch.fp32_precision = "none"
