"""Twins and their patching, against passes that are written out by hand."""

import copy
import gc
import random
import weakref
from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch

from lesion import Classify, Mask, Pairs
from lesion.patching import memory
from lesion.patching.effects import Effects, likeness
from lesion.patching.kept import KEPT
from lesion.patching.patcher import Patcher
from lesion.patching.taps import Misaligned
from lesion.scoring.first_choice import likeliest_tokens, with_first_choices
from lesion.scoring.pool import Pool
from lesion.scoring.twins import twins_of

ROWS = np.arange(12)


def words(rng, count):
    return " ".join(f"w{rng.randrange(4)}" for _ in range(count))


def items_with_twins():
    """Few words, so that many prompts share a prefix which their twins don't."""
    rng = random.Random(0)
    return [
        {"prompt": words(rng, n), "twin": words(rng, n), "good": "w10 w11", "bad": f"w{12 + n}"}
        for n in [2, 3, 4] * 4
    ]


def patcher_for(model, task, unit="neuron+head", **where):
    twins = twins_of(model, task, [(row % 2, 0) for row in range(len(task))], seed=0)
    layout, pool = Mask.full(model, unit, **where).layout, Pool(model, {"task": task})
    return Patcher(model, layout, pool, twins, 5, twinned=True, shares_passes=True)


def patched(patcher, rows, units, put_back=False):
    """The margins of `rows`, in their order. Items take turns at the sets of `units`."""
    lanes, margins = np.arange(len(patcher.pool)) % len(units), np.zeros(len(patcher.pool))
    with patcher.running():
        for piece in patcher.scored(rows, lanes, units, put_back):
            margins[piece.rows] = piece.read.tolist()
    return margins[rows]


def thirds(patcher):
    return [np.arange(lane, patcher.layout.size, 3) for lane in range(3)]


def plain_margin(model, layout, item, units, host, donor):
    """One text a pass, with the units' values copied over from a pass on the `donor` prompt."""
    closed = torch.zeros(layout.size, dtype=torch.bool)
    closed[units] = True

    def log_probability(answer):
        own, other = (
            torch.tensor([[tiny.tokenizer().bos_token_id, *ids]])
            for ids in tiny.tokenizer()(
                [f"{item[key]} {answer}" for key in (host, donor)], add_special_tokens=False
            ).input_ids
        )
        seen, hooks = {}, []
        for site, flags in layout.split(closed).items():
            flags = flags.repeat_interleave(site.features // site.size)

            def swap(module, inputs, flags=flags):
                return torch.where(flags, seen.setdefault(module, inputs[0]), inputs[0])

            hooks.append(model.get_submodule(site.name).register_forward_pre_hook(swap))
        model(other)
        scores = model(own).logits[0, :-1].log_softmax(-1).gather(1, own[0, 1:, None])
        for hook in hooks:
            hook.remove()
        return float(scores[-len(answer.split()) :].sum())

    return log_probability(item["good"]) - log_probability(item["bad"])


@pytest.mark.parametrize("family", ["gpt2", "llama"])
@pytest.mark.parametrize("put_back", [False, True])
def test_items_of_different_lanes_in_one_pass_equal_one_plain_pass_a_text(family, put_back):
    model, items = tiny.build(family), items_with_twins()
    patcher = patcher_for(model, Pairs(items, tiny.tokenizer()))
    units = [np.random.default_rng(lane).permutation(patcher.layout.size)[::3] for lane in range(4)]
    found = patched(patcher, ROWS, units, put_back)
    sides = ("twin", "prompt") if put_back else ("prompt", "twin")
    with torch.no_grad():
        plain = [plain_margin(model, patcher.layout, items[r], units[r % 4], *sides) for r in ROWS]
        intact = [plain_margin(model, patcher.layout, item, [], *sides) for item in items]
    assert found == pytest.approx(plain, abs=1e-4)
    assert plain != pytest.approx(intact, abs=1e-3)


def classifier(kind):
    nn = torch.nn
    if kind == "mlp":
        return nn.Sequential(nn.Linear(4, 9), nn.ReLU(), nn.Linear(9, 3)), torch.randn(12, 4)
    layers = nn.Conv2d(2, 9, 3), nn.ReLU(), nn.Conv2d(9, 3, 3), nn.Flatten()
    return nn.Sequential(*layers), torch.randn(12, 2, 5, 5)


@pytest.mark.parametrize("kind", ["mlp", "conv"])
@pytest.mark.parametrize("stand_in", ["twin", "mean"])
def test_inputs_of_different_lanes_in_one_pass_equal_one_plain_pass_an_input(kind, stand_in):
    (model, inputs), labels, passes = classifier(kind), ROWS // 2 % 3, []
    site, means = {"mlp": "2", "conv": "0"}[kind], torch.rand(9)
    patcher = patcher_for(model, Classify(inputs, labels), "neuron", include=site)
    patcher = replace(patcher, twinned=stand_in == "twin", means={site: means}, items_per_batch=12)
    with model.register_forward_hook(lambda *_: passes.append(1)):
        found = patched(patcher, ROWS, thirds(patcher))
    assert len(passes) == 1 + patcher.twinned
    for row, donor in enumerate(patcher.twins.donors):
        hidden, other = model[:2](inputs[[row, donor]]).detach()
        other = other if patcher.twinned else means.view(-1, *[1] * (hidden.ndim - 1))
        hidden[row % 3 :: 3] = other[row % 3 :: 3]
        logits = model[2](hidden[None]).flatten().tolist()
        assert found[row] == pytest.approx(logits.pop(labels[row]) - max(logits), abs=1e-5)


def test_first_choices_are_the_likeliest_tokens_of_a_plain_pass():
    model, tokenizer = tiny.build("gpt2"), tiny.tokenizer()
    prompts = [f"w{number} w3" for number in ROWS]
    ids = [
        [tokenizer.bos_token_id, *tokenizer.encode(p, add_special_tokens=False)] for p in prompts
    ]
    likeliest = model(torch.tensor(ids)).logits[:, -1].argmax(dim=1)
    good = tokenizer.decode(likeliest[0])
    task = Pairs([{"prompt": p, "good": good, "bad": "w29"} for p in prompts], tokenizer)
    with (patcher := patcher_for(model, task)).running():
        assert torch.equal(patcher.intact(ROWS, likeliest_tokens), likeliest)
        margins, leads = patcher.intact(ROWS, with_first_choices)
        assert torch.equal(leads > 0, likeliest == likeliest[0])
        assert torch.allclose(margins, task.margins(model, ROWS), atol=1e-5)


def test_a_twin_has_the_other_answer_and_the_likest_prompt_of_its_fold():
    items = [
        {"prompt": f"w{noun} {cue}", "good": good, "bad": bad}
        for noun in range(6)
        for cue, good, bad in [("dog", "is", "are"), ("key", "are", "is")]
    ]
    task, model = Pairs(items, tiny.tokenizer()), tiny.build("gpt2")
    twins = twins_of(model, task, [(0, 0)] * 12, seed=0)
    assert twins.openings == [items[row ^ 1]["prompt"] for row in ROWS]
    apart = twins_of(model, task, [(row % 2, 0) for row in ROWS], seed=0)
    assert apart.openings == [item["prompt"] for item in items]


def test_an_item_has_no_twin_where_none_can_be_built():
    model, usual = tiny.build("gpt2"), {"prompt": "w1 w2", "good": "is", "bad": "are"}
    rows = [usual | {"twin": twin} for twin in ("w3 w4", "w3 " * 40, "w1 w2", "w5", "w4 " * 40)]
    twins = twins_of(model, Pairs(rows, tiny.tokenizer()), [(0, 0)] * 5, seed=0)
    assert [twins.has_twin(model, row) for row in range(5)] == [True, False, False, True, False]
    plain = Pairs([usual | {"prompt": rows[row]["twin"]} for row in (0, 3)], tiny.tokenizer())
    torch.testing.assert_close(twins.margins(model, [0, 3], True), plain.margins(model, [0, 1]))


def test_a_whole_sentence_takes_another_opening_and_two_prompts_change_places():
    model, tokenizer = tiny.build("gpt2"), tiny.tokenizer()
    whole = [
        {"good": "w1 w2 is w5", "bad": "w1 w2 are w5"},
        {"good": "w3 w4 are", "bad": "w3 w4 is"},
    ]
    twins = twins_of(model, Pairs(whole, tokenizer), [(0, 0)] * 2, seed=0).twins
    assert twins.items[0].answers == ("w3 w4 is w5", "w3 w4 are w5")
    task = Pairs([{"good_prompt": "w1", "bad_prompt": "w2 w3", "continuation": "is"}], tokenizer)
    twins = twins_of(model, task, [(0, 0)], seed=0)
    assert twins.margins(model, [0], True).item() == pytest.approx(-task.margins(model, [0]).item())


@pytest.mark.parametrize("family", ["gpt2", "bert"])
def test_a_twin_of_another_length_lines_up_from_the_answer(family):
    """In the last layer only the answer's own place matters, so its twin's must stand in there."""
    model, tokenizer = tiny.build(family), tiny.tokenizer(masked=family == "bert")
    prompts = [("w1 w2 w3 w4", "w1 w5 w4"), ("w1 w5 w4", "w1 w2 w3 w4")]
    rows = [{"prompt": own, "twin": twin, "good": "is", "bad": "are"} for own, twin in prompts]
    patcher, seen = patcher_for(model, Pairs(rows, tokenizer), "neuron"), []
    last, at = model.get_submodule(patcher.layout.sites[-1].name), -2 if family == "bert" else -1
    for row in (0, 1):
        with last.register_forward_hook(lambda _, inputs, __: seen.append(inputs[0][0, at])):
            patched(patcher, np.array([row]), [np.arange(patcher.layout.size)])
        assert torch.allclose(*seen[-2:], atol=1e-6)


def test_experts_that_see_only_some_tokens_are_not_patched():
    class Routed(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.expert = tiny.planted()

        def forward(self, inputs):
            outputs, chosen = inputs.repeat(1, 2), inputs[:, 0] > 0
            return outputs.index_put((chosen,), self.expert(inputs[chosen]))

    inputs, model = torch.randn(12, 2), Routed()
    task = Classify(inputs, inputs[:, 0] > 0)
    patcher = replace(patcher_for(model, task, "neuron", sites="*.2"), items_per_batch=12)
    with pytest.raises(Misaligned):
        patched(patcher, ROWS[:3], [np.arange(4)])


def effects_of(patcher, rows):
    with patcher.running():
        blocks, weight = np.zeros((len(rows), 2)), np.ones(len(patcher.pool))
        return Effects.integrated(patcher, rows, blocks, (1, 1), weight, np.inf).total


@pytest.mark.parametrize("family", ["gpt2", "bert"])
@pytest.mark.parametrize("stand_in", ["twin", "mean", "zero"])
def test_lanes_give_what_a_pass_for_each_fold_and_point_gives(family, stand_in):
    task = Pairs(items_with_twins() * 5, tiny.tokenizer(masked=family == "bert"))
    patcher, rows = patcher_for(tiny.build(family), task), np.random.default_rng(0).permutation(60)
    random = torch.Generator().manual_seed(0)
    means = {
        site.name: torch.randn(site.features, generator=random) for site in patcher.layout.sites
    }
    patcher = replace(
        patcher,
        twinned=stand_in == "twin",
        means=means if stand_in == "mean" else None,
        items_per_batch=50,
    )

    def measured(patcher):
        margins = np.array(
            [patched(patcher, rows, thirds(patcher), back) for back in (False, True)]
        )
        blocks, weight = np.column_stack([0 * rows, rows % 2]), np.linspace(1, 2, 60)
        with patcher.running():
            effects = Effects.integrated(patcher, rows, blocks, (1, 2), weight, np.inf)
        return margins, effects.sums, effects.squares

    apart = replace(patcher, shares_passes=False)
    for fast, plain in zip(measured(patcher), measured(apart), strict=True):
        assert fast == pytest.approx(plain, abs=1e-4 * float(np.abs(plain).max()))


def test_recordings_are_reused_and_other_tasks_give_way_when_memory_is_short(monkeypatch):
    model, passes = tiny.build("gpt2"), []
    one, other = (patcher_for(model, Pairs(items_with_twins(), tiny.tokenizer())) for _ in "ab")
    model.register_forward_hook(lambda *_: passes.append(1))

    def passes_for(patcher):
        passes.clear()
        patched(patcher, ROWS[:5], thirds(patcher))
        return len(passes)

    KEPT.clear()
    assert [passes_for(patcher) for patcher in (one, other, one, other)] == [2, 2, 1, 1]
    room = KEPT.bytes - 1
    monkeypatch.setattr("lesion.patching.patcher.room_for", lambda _: room)
    KEPT.clear()
    assert [passes_for(patcher) for patcher in (other, other, one, one, other)] == [2, 1, 2, 1, 2]
    room = 1
    assert [passes_for(patcher) for patcher in (one, one)] == [2, 2]


def test_twins_let_go_of_their_model_without_a_garbage_collection(request):
    """The command line seldom collects, and a series loads one checkpoint after another."""
    gc.disable()
    request.addfinalizer(gc.enable)
    model = copy.deepcopy(tiny.build("gpt2"))
    twins = twins_of(model, Pairs(items_with_twins(), tiny.tokenizer()), [(0, 0)] * 12, seed=0)
    twins.comparisons(model, 0, True)
    held = weakref.ref(model)
    del model, twins
    assert held() is None


def test_effects_add_up_to_what_removing_every_unit_takes():
    item = {"prompt": "w1 w2 w3", "twin": "w4 w5 w3", "good": "is", "bad": "are"}
    patcher = patcher_for(tiny.build("gpt2"), Pairs([item] * 96, tiny.tokenizer()))
    none, every = (patched(patcher, ROWS[:1], [np.arange(n)]) for n in (0, patcher.layout.size))
    lost = (none - every).item()
    assert effects_of(patcher, np.arange(96)).sum() / 96 == pytest.approx(lost, rel=0.02)


def test_checkpointed_blocks_see_the_same_twins(monkeypatch):
    """A masked model takes several passes for one item, each with its own twins."""
    task = Pairs(items_with_twins(), tiny.tokenizer(masked=True))
    patcher = patcher_for(tiny.build("bert"), task)
    plain = effects_of(patcher, ROWS[:3])
    monkeypatch.setattr(memory, "room_for", lambda _: 1)
    assert effects_of(patcher, ROWS[:3]) == pytest.approx(plain, abs=1e-5)


def test_likeness_is_that_of_the_effects_beneath_their_noise():
    rng, layout = np.random.default_rng(0), Mask.full(tiny.planted(copies=2000)).layout
    one, other = rng.normal(size=(2, layout.size))
    true = [one, one, 0.6 * one + 0.8 * other]
    found = likeness(layout, [own + rng.normal(size=(3, layout.size)) for own in true])
    assert found[0, 1:] == pytest.approx([1, 0.6], abs=0.03)


def test_effects_that_are_mostly_of_single_words_have_no_likeness():
    rng, layout = np.random.default_rng(0), Mask.full(tiny.planted(copies=2000)).layout
    skill = rng.normal(size=layout.size)
    clear = skill + rng.normal(size=(3, layout.size))
    of_words = [0.1 * skill + rng.standard_t(3, size=(3, layout.size)) for _ in range(20)]
    found = likeness(layout, [clear, clear, np.zeros_like(clear), *of_words])
    assert found[0, 1] == pytest.approx(1)
    assert np.isnan(found[2:]).all()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("family", ["gpt2", "llama", "bert"])
def test_twins_on_cuda_give_what_the_cpu_gives(family):
    task, found = Pairs(items_with_twins(), tiny.tokenizer(masked=family == "bert")), []
    for device in ("cpu", "cuda"):
        patcher = patcher_for(tiny.build(family).to(device), task)
        out, back = (patched(patcher, ROWS, thirds(patcher), back) for back in (False, True))
        found.append([*out, *back, *effects_of(patcher, ROWS)])
    assert found[1] == pytest.approx(found[0], abs=1e-3)
