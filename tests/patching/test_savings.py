"""What a cell leaves unrun or unrecorded changes none of its margins."""

import random
from dataclasses import replace

import families
import numpy as np
import pytest
import tiny
import torch
import transformers as hf
from torch import nn

from lesion import Classify, Mask, Pairs
from lesion.experiment.alignment import can_skip_openings
from lesion.patching import memory
from lesion.patching.kept import KEPT
from lesion.patching.patcher import Patcher
from lesion.scoring.first_choice import likeliest_tokens, with_first_choices
from lesion.scoring.margins import margins_of
from lesion.scoring.pool import Pool
from lesion.scoring.tree_mask import tree_mask
from lesion.scoring.twins import twins_of

ROWS = np.arange(30)


def texts():
    """Openings of 0 to 5 words, then twins of any length. One twin only goes on from its item."""
    rng = random.Random(0)

    def words(count):
        return " ".join(f"w{rng.randrange(6)}" for _ in range(count))

    rows = [{"prompt": "w1 w2 w3", "twin": "w1 w2 w3 w4"}]
    for row in ROWS[1:]:
        opening = words(5 - row % 6)
        own, twin = (f"{opening} {word} {words(rng.randrange(3))}" for word in ("w7", "w8"))
        rows.append({"prompt": own.strip(), "twin": twin.strip()})
    return Pairs([row | {"good": "w10 w11", "bad": "w12"} for row in rows], tiny.tokenizer())


def patcher_for(model, task, unit="neuron+head", **where):
    twins = twins_of(model, task, [(0, 0)] * len(task), seed=0)
    layout, pool = Mask.full(model, unit, **where).layout, Pool(model, {"task": task})
    return Patcher(model, layout, pool, twins, 16, twinned=True, shares_passes=True)


def some_units(patcher, count):
    rng = np.random.default_rng(0)
    return [rng.choice(patcher.layout.size, count, replace=False) for _ in range(3)]


def patched(patcher, units, put_back=False, read=margins_of):
    with patcher.running():
        pieces = patcher.scored(ROWS, ROWS % len(units), units, put_back, read)
        return torch.cat([piece.read for piece in pieces], dim=-1)


def tokens_run(patcher, units):
    counts = []
    embeddings = patcher.model.get_input_embeddings()
    with embeddings.register_forward_pre_hook(lambda _, ids: counts.append(ids[0].numel())):
        patched(patcher, units)
    return sum(counts)


def long_rope():
    rope = {"rope_type": "longrope", "short_factor": [1.0, 1.0], "long_factor": [4.0, 8.0]}
    config = families.shrunk(hf.Phi3Config()).to_dict() | {"num_attention_heads": 8}
    config |= {"rope_parameters": rope, "original_max_position_embeddings": 7}
    return hf.Phi3ForCausalLM(hf.Phi3Config(**config)).eval()


@pytest.mark.parametrize("family", ["gpt2", "llama", "gpt_neox", "gemma2", "mixtral", "long rope"])
def test_openings_that_run_once_give_what_whole_texts_give(family):
    model = long_rope() if family == "long rope" else families.build("causal", family)
    plain = patcher_for(model, texts())
    fast, units = replace(plain, skips_openings=True), some_units(plain, 20)
    for put_back, read in ((False, with_first_choices), (True, margins_of), (0, likeliest_tokens)):
        found, expected = (patched(own, units, put_back, read) for own in (fast, plain))
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    assert not torch.allclose(patched(fast, units), patched(fast, [ROWS[:0]]), atol=1e-3)


def test_openings_are_skipped_only_where_a_trial_gives_the_same():
    patcher = patcher_for(model := families.build("causal", "llama"), texts())
    fast, units = replace(patcher, skips_openings=True), some_units(patcher, 20)
    patched(fast, units)
    assert tokens_run(fast, units) < 0.8 * tokens_run(patcher, units)
    with patcher.running():
        assert can_skip_openings(patcher, ROWS[:6])
        assert not can_skip_openings(patcher, ROWS[5::6])  # These have only the start in common.

        def by_place(_, __, states):
            return states + 0.01 * states.shape[1] * (states.shape[1] > 8)

        with model.model.norm.register_forward_hook(by_place):
            assert not can_skip_openings(patcher, ROWS[:6])


def images():
    layers = nn.Conv2d(2, 40, 3), nn.ReLU(), nn.Conv2d(40, 3, 3), nn.Flatten()
    task = Classify(torch.randn(30, 2, 5, 5), ROWS % 3)
    return patcher_for(nn.Sequential(*layers), task, "neuron", include="0")


@pytest.mark.parametrize("kind", ["llama", "mixtral", "t5", "images"])
@pytest.mark.parametrize("put_back", [False, True])
def test_a_recording_of_the_units_in_play_gives_the_same_in_less_memory(kind, put_back):
    if kind == "images":
        whole = images()
    else:
        whole = patcher_for(families.build("seq2seq" if kind == "t5" else "causal", kind), texts())
    units, found, held = some_units(whole, 3), [], []
    for patcher in (whole, replace(whole, in_play=np.concatenate(units))):
        KEPT.clear()
        found.append(patched(patcher, units, put_back))
        held.append(KEPT.bytes)
    torch.testing.assert_close(*found, atol=0, rtol=0)
    assert 0 < held[1] < held[0]


def test_twins_run_again_only_for_units_that_no_earlier_recording_has():
    whole = patcher_for(families.build("causal", "llama"), texts())
    one, other, _ = some_units(whole, 3)
    costs = [tokens_run(replace(whole, in_play=own), [own]) for own in (one, other, one, other)]
    assert costs[0] == costs[1] > costs[2] == costs[3]


def test_recordings_make_way_for_a_backward_pass_before_its_batch_shrinks(monkeypatch):
    patcher, sizes = patcher_for(families.build("causal", "llama"), texts()), []
    patched(patcher, some_units(patcher, 3))
    monkeypatch.setattr(memory, "room_for", lambda _, room=KEPT.bytes: room)
    weight = torch.ones(1, requires_grad=True)

    def loss(rows, _):
        sizes.append(len(rows))
        return (weight * torch.ones(len(rows))).mean()

    memory.Backward(patcher.model)(memory.Mean(loss, ROWS))
    assert (sizes, KEPT.bytes, weight.grad.item()) == ([30, 30], 0, pytest.approx(1))


def test_a_loss_that_keeps_recordings_itself_still_gets_smaller_batches(monkeypatch):
    patcher, lanes = patcher_for(families.build("causal", "llama"), texts()), 0 * ROWS
    monkeypatch.setattr(memory, "room_for", lambda _: 1)
    gates = torch.ones(1, patcher.layout.size, requires_grad=True)

    def loss(rows, _):
        return patcher.margins(rows, patcher.patch(rows, gates, lanes)).mean()

    with patcher.running(), torch.enable_grad():
        (backward := memory.Backward(patcher.model))(memory.Mean(loss, ROWS[:4]))
    assert (backward.batch_size, gates.grad.any()) == (1, True)


@pytest.mark.parametrize("groups", [4, 2])
def test_attention_in_blocks_equals_attention_over_the_whole_tree(groups):
    torch.manual_seed(0)
    visible = (torch.rand(150, 170) < 0.01) | torch.eye(170, dtype=torch.bool)[20:]
    queries, (keys, values) = torch.randn(1, 4, 150, 8), torch.randn(2, 1, groups, 170, 8)
    inputs, mask = (
        [own.requires_grad_() for own in (queries, keys, values)],
        tree_mask(visible, torch.float32),
    )

    def attended(mask):
        found = nn.functional.scaled_dot_product_attention(
            *inputs, attn_mask=mask, scale=0.5, enable_gqa=groups < 4
        )
        return found, *torch.autograd.grad(found.square().sum(), inputs)

    torch.testing.assert_close(attended(mask), attended(visible), atol=1e-5, rtol=1e-4)
    assert max(len(seen) for seen, _ in vars(mask)["blocks"]) < 170
    assert type(mask[..., :170]) is torch.Tensor
