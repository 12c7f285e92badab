"""What stands in for a removed unit, and which items count, in whole runs."""

import random
from itertools import product

import numpy as np
import pytest
import tiny
import torch
from torch import nn

from lesion import Classify, LesionWarning, Pairs, dissociate, score, skill_map
from lesion.experiment.skill import Dealing, Skill
from lesion.scoring.balance import answers_lie_one_way
from lesion.scoring.pool import Pool


class SequenceFirst(nn.Module):
    """The planted network on every step of a sequence, whose items lie along the second axis."""

    def __init__(self, steps):
        super().__init__()
        self.steps, self.network = steps, tiny.planted()

    def forward(self, inputs):
        return self.network(inputs.expand(self.steps, -1, -1)).mean(dim=0)


def figures(result):
    return result.cells[["loss", "share"]].to_numpy(float)


@pytest.mark.parametrize("steps", [3, 6])
@pytest.mark.parametrize("ablation", ["twin", "zero"])
def test_a_sequence_first_model_gets_the_figures_of_a_plain_one(steps, ablation):
    """With six steps, the shapes alone don't show it among the six items that are tried."""
    plain, found = (
        skill_map(model, tiny.sign_tasks(items=100), ablation=ablation)
        for model in (tiny.planted(), SequenceFirst(steps))
    )
    assert {baseline.stand_in for baseline in found.baselines.values()} == {ablation}
    assert figures(found) == pytest.approx(figures(plain), abs=1e-4, nan_ok=True)


def test_a_layer_that_two_linears_read_keeps_its_twins():
    class TwoHeads(nn.Module):
        def __init__(self):
            super().__init__()
            self.hidden, _, both = tiny.planted()
            self.first, self.second = nn.Linear(16, 2), nn.Linear(16, 2)
            for at, head in ((0, self.first), (2, self.second)):
                head.load_state_dict({k: v[at : at + 2] for k, v in both.state_dict().items()})

        def forward(self, inputs):
            hidden = self.hidden(inputs).relu()
            return torch.cat([self.first(hidden), self.second(hidden)], dim=1)

    plain, found = (skill_map(model, tiny.sign_tasks()) for model in (tiny.planted(), TwoHeads()))
    assert [(own.stand_in, own.no_twins) for own in found.baselines.values()] == [
        ("twin", None)
    ] * 2
    assert figures(found) == pytest.approx(figures(plain), abs=1e-4, nan_ok=True)


@pytest.mark.parametrize("run", [dissociate, skill_map])
def test_a_task_with_twins_and_one_with_means_get_no_word(run):
    tasks = tiny.sign_tasks()
    margins = tasks["b"].margins
    tasks["b"].margins = lambda model, rows: margins(model, rows)
    with pytest.warns(LesionWarning, match="In b a removed unit takes the task's own mean") as said:
        (relation,) = run(tiny.planted(), tasks).relations
    assert (relation.relation, relation.double) == ("unclear", False)
    assert "a has twins and b has means" in relation.reasons[0]
    assert said[0].filename == __file__
    assert run(tiny.planted(), tasks, ablation="mean").relation("a", "b") == "separate"


def answered_rightly(model, rows):
    """The rows, with the answers in the order in which the model prefers them."""
    margins = score(model, Pairs(rows, tiny.tokenizer()))["margins"]
    flipped = (row | {"good": row["bad"], "bad": row["good"]} for row in rows)
    return [own if m > 0 else other for own, other, m in zip(rows, flipped, margins, strict=True)]


def test_items_without_a_twin_are_left_out_and_counted():
    """Five twins are the item itself, and three don't fit into the model's context."""
    model, prompts = tiny.build("gpt2"), product(range(12), range(12, 24))
    rows = [{"prompt": f"w{a} w{b}", "good": "w20", "bad": "w21"} for a, b in prompts]
    rows = answered_rightly(model, rows)
    lacking = [row | {"twin": row["prompt"]} for row in rows[:5]]
    lacking += [row | {"twin": "w1 " * 40} for row in rows[5:8]]
    items = {"holed": lacking + rows[8:], "whole": rows}
    tasks = {name: Pairs(own, tiny.tokenizer()) for name, own in items.items()}
    with pytest.warns(LesionWarning, match="In holed, .* items that have no twin: 8 in all"):
        result = dissociate(model, tasks)
    holed = result.baselines["holed"]
    assert (holed.stand_in, holed.without_twin) == ("twin", 8)
    table = result.items.query("task == 'holed'")
    assert table["item"][table["without holed"].isna()].tolist() == [*range(1, 9)]


def test_a_mean_margin_that_the_first_items_leave_in_doubt_is_settled_on_all():
    """Seven items in ten are right, and the others are wrong by twice as much."""
    signs, wrong = torch.randn(3000, 2).sign(), torch.arange(3000) % 10 < 3
    inputs = signs * (1 + wrong + 0.01 * torch.rand(3000))[:, None]
    labels = (signs[:, 0] > 0) ^ wrong
    noisy = Classify(inputs, labels, logits=lambda out: out[:, :2])
    tasks = {"a": noisy, "b": tiny.sign_task(inputs, 1)}
    found = skill_map(tiny.planted(), tasks, ablation="zero", items=3000).baselines["a"]
    assert (found.above_chance, found.items) == (True, 3000)


def gaps(cue_for):
    """Sentences that differ in a stretch which hardly recurs, as "X that" and "who X" do.

    They don't end alike, so they can't be each other's twins.
    """
    rng, rows = random.Random(0), []
    for number in range(120):
        start, one, other = (f"w{index}" for index in rng.sample(range(30), 3))
        right, wrong = cue_for(number)
        good, bad = f"{one} {other} {right}", f"{wrong} {one} {other}"
        rows.append({"good": f"{start} {good}", "bad": f"{start} {bad}"})
    return Pairs(rows, tiny.tokenizer())


def test_answers_lie_one_way_if_the_words_that_tell_them_apart_do():
    model, cues = tiny.build("gpt2"), [("to", "near"), ("near", "to"), ("to", "to")]
    tasks = gaps(lambda _: cues[0]), gaps(lambda n: cues[n % 2]), gaps(lambda _: cues[2])
    found = [answers_lie_one_way(Pool(model, {"gaps": task})) for task in tasks]
    assert found == [True, False, False]


def test_a_task_that_a_liking_for_one_word_would_do_is_set_aside():
    model, task = tiny.build("llama"), gaps(lambda _: ("to", "near"))
    model.lm_head.bias = nn.Parameter(torch.zeros(50))
    model.lm_head.bias.data[tiny.tokenizer().convert_tokens_to_ids("to")] = 30
    assert np.min(score(model, task)["margins"]) > 0
    found = skill_map(model, {"gaps": task, "again": task})
    assert "lie one way" in found.skipped["gaps"]


def test_a_verdict_scores_intact_only_the_items_that_its_cells_use():
    model, tasks = tiny.planted(), tiny.sign_tasks(items=3000)
    result = dissociate(model, tasks)
    table = result.items.query("task == 'a'")
    scored = table["intact"].notna().to_numpy()
    assert len(table) == 3000
    assert scored.tolist() == table.filter(like="without").notna().any(axis=1).tolist()
    assert result.baselines["a"].items == 96 < scored.sum() < 500
    margins = np.array(score(model, tasks["a"])["margins"])
    assert table["intact"][scored].tolist() == pytest.approx(margins[scored], abs=1e-5)


@pytest.mark.parametrize("seed", [0, 1])
def test_the_order_of_items_is_unrelated_to_labels_dealt_with_the_runs_seed(seed):
    signs = torch.ones(400)
    signs[np.random.default_rng(seed).permutation(400)[:200]] = -1
    task = tiny.sign_task(signs[:, None] * (0.1 + torch.rand(400, 2)), 0)
    first = Skill(tiny.planted(), "a", task, Dealing(folds=3, seed=seed)).rows[:96]
    assert abs(signs[first].mean()) < 0.3
