"""The fast product of wide layers equals torch's own, forward and back."""

from threading import get_ident

import pytest
import tiny
import torch
from torch import nn

from lesion import Mask, Pairs, products
from lesion.units.gating import gated
from lesion.units.state import frozen

pytestmark = pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="needs MKL")

WEIGHTS = {
    "as stored": lambda: torch.randn(300, 256),
    "transposed": lambda: torch.randn(256, 300).T,
    "some rows": lambda: torch.randn(900, 256)[100:400],
    "some columns": lambda: torch.randn(300, 900)[:, 100:356],
    "every other": lambda: torch.randn(600, 512)[::2, ::2],
}


@pytest.mark.parametrize("weight", WEIGHTS)
@pytest.mark.parametrize("shape", [(1, 256), (7, 256), (2, 5, 256), (2, 3, 4, 256)])
def test_it_equals_the_product_in_double_precision(weight, shape):
    torch.manual_seed(0)
    weight, bias = WEIGHTS[weight](), torch.randn(600)[::2]
    inputs = torch.randn(shape[::-1]).permute(*range(len(shape))[::-1]).requires_grad_()
    fast = products.linear(inputs, weight, bias)
    assert "FrozenLinear" in fast.grad_fn.name()
    exact = nn.functional.linear(inputs.double(), weight.double(), bias.double()).float()
    torch.testing.assert_close(fast, exact, atol=1e-4, rtol=1e-5)
    slopes = (torch.autograd.grad(own.relu_().sum(), inputs) for own in (fast, exact))
    torch.testing.assert_close(*slopes, atol=1e-4, rtol=1e-5)


def test_weights_that_are_trained_get_their_gradient():
    layer, inputs = nn.Linear(256, 256), torch.randn(3, 256)
    products.linear(inputs, layer.weight, layer.bias).sum().backward()
    torch.testing.assert_close(layer.weight.grad, inputs.sum(dim=0).expand(256, -1))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_a_model_gives_the_same_margins_and_gradients(family, dtype, monkeypatch):
    model, calls = tiny.build(family).to(dtype), []
    task = Pairs([{"prompt": "w1 w2", "good": "is w3", "bad": "are"}], tiny.tokenizer())
    layout, fast = Mask.full(model).layout, torch.ops.mkldnn._linear_pointwise
    monkeypatch.setattr(
        torch.ops.mkldnn, "_linear_pointwise", lambda *a: calls.append(1) or fast(*a)
    )

    def measured():
        gates = torch.ones(layout.size, requires_grad=True)
        with frozen(model), gated(model, layout, gates):
            (margins := task.margins(model, [0])).sum().backward()
        return margins, gates.grad

    plain = measured()
    assert not calls
    monkeypatch.setattr(products, "LEAST_WEIGHTS", 1)
    torch.testing.assert_close(measured(), plain, atol=1e-5, rtol=1e-4)
    assert len(calls) > 8
    assert not any("forward" in vars(module) for module in model.modules())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_threads_share_the_pieces_and_change_no_bit(dtype, monkeypatch):
    torch.manual_seed(0)
    layer, inputs = nn.Linear(1024, 2500).to(dtype), torch.randn(9, 1024, requires_grad=True)
    product, used = products._product, set()
    monkeypatch.setattr(products, "_product", lambda *a: used.add(get_ident()) or product(*a))

    def measured(threads):
        with products.repeatable_on(threads), frozen(layer):
            outputs = products.linear(inputs, layer.weight, layer.bias)
            return outputs, *torch.autograd.grad(outputs.square().sum(), inputs)

    alone = measured(1)
    assert used == {get_ident()}
    torch.testing.assert_close(measured(3), alone, atol=0, rtol=0)
    assert len(used) > 1
    torch.testing.assert_close(alone[0], layer.float()(inputs), atol=1e-4, rtol=1e-4)
