from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch
from tiny import build, planted, sign_tasks
from torch.testing import assert_close

from lesion import Mask, Pairs
from lesion.search.balance import Balance
from lesion.search.blind import blind_knockout, lean_knockout
from lesion.search.effects import Effects
from lesion.search.reference import Reference
from lesion.search.subject import Subject
from lesion.masks.state import frozen
from lesion.tasks.pool import Pool


@pytest.fixture
def subject():
    model = planted(copies=12)
    with frozen(model):
        pool, layout = Pool(model, sign_tasks()), Mask.full(model).layout
        means = Reference(model, layout, pool, np.arange(len(pool))).means()
        yield Subject(model, layout, pool, Balance.of(pool), means)


def test_in_a_linear_readout_an_effect_is_what_removing_the_unit_costs(subject):
    items, shards = np.arange(400), np.array_split(np.arange(400), 8)
    effects, intact = Effects.measure(subject, shards)
    assert intact[items] == pytest.approx(subject.pool.score(subject.model, items)[items], abs=1e-4)

    def lost(unit, items):
        after = subject.margins(subject.without(torch.tensor([unit])), items)
        weights = subject.balance.weight[items]
        return 1 - weights @ after[items] / (weights @ intact[items])

    for chosen in (range(8), [1, 5]):
        own = np.concatenate([shards[shard] for shard in chosen])
        assert effects.shares(chosen)[:4].tolist() == pytest.approx(
            [lost(u, own) for u in range(4)], abs=1e-3
        )
    by_shard = [lost(0, shard) for shard in shards]
    assert effects.errors(range(8))[0] == pytest.approx(np.std(by_shard, ddof=1) / 8**0.5, rel=0.3)


def test_a_blind_knockout_takes_the_whole_skill_and_no_barred_unit(subject):
    known = known_about(subject)
    assert sorted(blind_knockout(subject, *known).whole.tolist()) == list(range(0, 48, 2))
    barred = replace(subject, barred=torch.arange(48) < 4)
    assert sorted(blind_knockout(barred, *known).whole.tolist()) == list(range(4, 48, 2))


def known_about(subject):
    items = np.arange(400)
    effects, intact = Effects.measure(subject, np.array_split(items, 8))
    return items, intact, effects.shares(), effects.errors(range(8)), 0


def test_the_core_of_a_knockout_ends_once_the_margin_is_gone(subject):
    items, intact, *_ = known = known_about(subject)
    core, whole = blind_knockout(subject, *known)
    assert core.tolist() == whole[: len(core)].tolist()
    # The 24 units of the task are alike, so each has that share of its margin.
    for units in (core, lean_knockout(subject, *known)):
        assert 0.8 * 24 <= len(units) < 24
        left = subject.margins(subject.without(units), items)[items].sum() / intact[items].sum()
        assert left == pytest.approx(1 - len(units) / 24, abs=0.03)


def test_the_core_leaves_out_a_rest_that_is_spread_thin():
    model = planted(copies=200)
    with torch.no_grad():  # Units 0 and 2 carry 3/4 of the first task, and 398 others the rest.
        model[2].weight[:, [0, 2]] *= 3 * 199
    with frozen(model):
        pool = Pool(model, sign_tasks())
        subject = Subject(model, Mask.full(model).layout, pool, Balance.of(pool))
        core, whole = blind_knockout(subject, *known_about(subject))
    assert sorted(core.tolist()) == [0, 2]
    assert len(whole) > 40


def test_a_large_effect_comes_first_though_it_is_in_doubt(subject):
    items, intact, shares, errors, seed = known_about(subject)
    shares[6], errors[6] = 0.5, 0.3
    assert blind_knockout(subject, items, intact, shares, errors, seed).core[0] == 6


class Pooled:
    """Reads the last of three tokens, and each of the others a hundredth as much."""

    chance = 0.5
    tokens = torch.rand(32, 3, 2, generator=torch.Generator().manual_seed(0)) + torch.tensor(
        [[9.0], [9], [0]]
    )
    weights = torch.tensor([0.01, 0.01, 1])

    def __len__(self):
        return len(self.tokens)

    def margins(self, model, rows):
        return model(self.tokens[rows])[..., 0] @ self.weights


def test_a_weighted_mean_counts_each_token_by_its_gradient():
    model, task = planted(), Pooled()
    layout, pool = Mask.full(model).layout, Pool(model, {"a": task})
    reference, hidden = Reference(model, layout, pool, np.arange(32)), model[:2](task.tokens)
    (plain,), (weighted,) = reference.means().values(), reference.weighted_means().values()
    assert_close(plain, hidden.mean(dim=(0, 1)))
    assert_close(weighted, task.weights @ hidden.mean(dim=0) / task.weights.sum())


def test_a_unit_that_serves_the_start_token_is_flagged_and_that_token_is_in_no_mean():
    model, tokenizer = build("llama"), tiny.tokenizer()
    rows = [
        {"prompt": f"w{a} w{b}", "good": "is", "bad": "are"} for a in range(6) for b in range(6)
    ]
    pool, layout = (
        Pool(model, {"a": Pairs(rows, tokenizer)}),
        Mask.full(model, include="*.0.*").layout,
    )
    usual = Reference(model, layout, pool, np.arange(36))

    def spike(_, inputs):
        at_start = torch.isclose(inputs[0], inputs[0][0, 0]).all(dim=-1, keepdim=True)
        return inputs[0] + 20.0 * at_start * (torch.arange(24) == 7)

    with model.model.layers[0].mlp.down_proj.register_forward_pre_hook(spike):
        spiked = Reference(model, layout, pool, np.arange(36))
    assert (spiked.start_units() & ~usual.start_units()).nonzero().tolist() == [[7]]
    assert_close(spiked.means(), usual.means())
