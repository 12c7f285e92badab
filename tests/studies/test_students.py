"""The studies that train small transformers: depth, token-pruning and subgraphs."""

import numpy as np
import pandas as pd
import pytest
import torch

from lesion.runs.trials import Results
from lesion.studies.composition import depth, depth_trial
from lesion.studies.networks.language import SmallModel, continued
from lesion.studies.reading import subgraphs, token_pruning
from lesion.studies.reading.pruning_trials import planted_order
from lesion.studies.reading.subgraphs_trial import Scratchpads, examined
from lesion.studies.stimuli.computations import multiplication
from lesion.studies.stimuli.hops import Hops, own_link
from lesion.studies.stimuli.word_problems import CATEGORIES, Sums

TINY = SmallModel(layers=1, width=16, steps=60, batch_size=8, learning_rate=0.02)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_a_small_model_learns_its_continuations_and_stops(tmp_path):
    model, examples = TINY.build(8, 8, 0), [((1,), (5, 6, 0)), ((2, 3), (7, 0)), ((4,), (0,))]
    TINY.fit(model, examples, 0, tmp_path / "checkpoint", None)
    assert continued(model, [prompt for prompt, _ in examples], 0, 5) == [(5, 6), (7,), ()]


def test_hops_follow_the_links_and_no_cycle_is_in_two_splits(rng):
    cycles = []
    for name in ("train", "validation", "test"):
        tokens, answers = Hops(6, 3).draw(100, name, rng)
        cycles.append({*map(tuple, tokens.tolist())})
        for links, wanted in zip(tokens.tolist(), answers.tolist(), strict=True):
            assert wanted == [[links[n], links[links[n]], links[links[links[n]]]] for n in links]
    assert len(set.union(*cycles)) == sum(map(len, cycles))


@pytest.mark.parametrize("layers", [1, 3])
def test_in_the_controls_each_layer_reaches_exactly_one_link_further(layers):
    model = depth_trial.Shape(budget=3072, nodes=6, layers=layers, learning_rate=1, seed=0).build()
    links = torch.tensor([[1, 2, 3, 4, 5, 0]])
    model(links, own_link(links))[0, 0].square().sum().backward()
    assert model.positions.weight.grad.any(dim=1).tolist() == [n <= layers for n in range(6)]


def depth_summary(real=0.2, positive=0.5, negative=0.0, best_rate=3e-3, from_longer=0.0):
    """Each of the first three is what the deep shape gains in that case."""
    settings = depth.Settings(depths=(1, 4), most_hops=1)
    results, gains = Results(), {"real": real, "positive": positive, "negative": negative}
    while new := [trial for trial in depth.plan(settings, results) if trial not in results]:
        for trial in new:
            gain = (trial.layers == 4) * (gains[trial.case] + (trial.seed - 12) / 100)
            share = 0.1 + trial.seed / 100 + gain + from_longer * (trial.steps > settings.steps)
            loss = abs(np.log(trial.learning_rate / best_rate))
            results[trial] = depth_trial.Tested(
                parameters=1, validation_loss=loss, loss=0, accuracy=share, by_hops=[share]
            )
    return depth.summarise(settings, results, None)


def test_depth_recovers_a_planted_gain_and_names_what_was_not_trained_well():
    # The five gains have a standard error of 0.0071, and Student's t is 2.78.
    summary = depth_summary()
    assert "changes by 0.20 [0.18, 0.22]. The best mean is at depth 4" in summary.headline
    assert len(summary.notes) == 1
    edge, improving = depth_summary(best_rate=0.1, from_longer=0.05).notes[1:]
    assert edge == "At depth 1 and 4, the best rate lies at an edge of those tried."
    assert "still rises" in improving
    for broken in ({"positive": 0.0}, {"negative": 0.1}):
        assert depth_summary(**broken).headline.startswith("This run can't answer")


def test_a_tie_between_rates_goes_to_the_most_central():
    assert [depth.best_place(own) for own in ([0.1, 2e-4, 0], [0.1, 0.05, 0], [0, 1, 1])] == [
        1,
        2,
        0,
    ]


@pytest.mark.parametrize("clock", [False, True])
def test_sums_are_right_and_hold_their_sets_of_numbers_out(clock, rng):
    def sets(held_out):
        for problem in Sums(4, 5, clock).draw(70, held_out, rng):
            numbers = [int(word) for word in problem.question if word.isdigit()]
            two, three, four = (sum(numbers[:n]) for n in (2, 3, 4))
            wanted = [n % 5 or 5 if clock else n for n in (two, two, three, three, four)]
            written = [*(problem.reasoning[at] for at in problem.subtotals), problem.answer]
            assert written == [*map(str, wanted)]
            assert clock or problem.answer not in problem.reasoning
            assert {*problem.categories} == {*CATEGORIES.values()}
            yield tuple(sorted(numbers))

    unseen, seen = {*sets(True)}, {*sets(False)}
    assert (len(unseen), len(seen), len(unseen | seen)) == (14, 56, 70)


def test_the_pruning_controls_differ_only_in_the_subtotals(rng):
    (problem,) = Sums(4, 5, True).draw(1, False, rng)
    words, subtotals = (planted_order(problem, kind, rng)[:8] for kind in ("words", "subtotals"))
    assert sorted(subtotals[:4]) == problem.subtotals
    assert "symbolic maths" not in {problem.categories[at] for at in words + subtotals[4:]}


def test_students_are_compared_seed_by_seed(rng):
    planted = {"joint": 0.1, "uniform": 0, "uniform again": 0, "words": 0.2, "subtotals": -0.2}
    students = pd.DataFrame(
        {"student": kind, "seed": seed, "accuracy": luck + effect + rng.normal(0, 0.01)}
        for seed, luck in enumerate([0.3, 0.7, 0.4, 0.6, 0.5])
        for kind, effect in planted.items()
    )
    found = token_pruning.advantage(students, "joint", "uniform")
    assert 0.06 < found["low"] < 0.1 < found["high"] < 0.14
    assert [control.passed for control in token_pruning.controls(students)] == [True, True]
    students["accuracy"] += 0.4 * students["student"].isin(["subtotals", "uniform again"])
    assert [control.passed for control in token_pruning.controls(students)] == [False, False]


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ([42, 2, 4], (True, True)),
        ([41, 2, 4], (True, True)),
        ([42, 2, 5], (True, False)),
        ([42, 2], (False, False)),
    ],
)
def test_a_scratchpad_is_judged_by_its_outputs(written, expected):
    right, classes = examined(multiplication(1, 1), (6, 7), [value + 8 for value in written])
    assert (bool(classes), right) == expected


@pytest.mark.parametrize(("algorithm", "size"), [("multiplication", (2, 1)), ("subsequence", (2,))])
def test_training_fills_every_position_of_the_frame_and_holds_problems_out(algorithm, size, rng):
    trial = Scratchpads(algorithm=algorithm, largest=2, learner=TINY, problems=1, tested=1, seed=0)
    seen, unseen = (np.array([*trial.draw(size, 100, held, rng)]) for held in (False, True))
    assert (seen.shape[1], seen.any(axis=0).all()) == (sum(trial.sizes[-1]), True)
    assert not {tuple(row[row != 0]) for row in seen} & {tuple(row[row != 0]) for row in unseen}


def planted_problems(rng, chance_of_right):
    """Easy problems are familiar in every training set, which confounds the plain comparison."""
    easy = rng.random(2000) < 0.5
    columns = ["seen", "seen_in_reference", "seen_in_decoy"]
    counts = {name: 3 * easy + rng.integers(2, size=len(easy)) for name in columns}
    right = rng.random(len(easy)) < chance_of_right(easy, counts["seen"] - 3 * easy)
    return pd.DataFrame(
        {**counts, "right": right, "seed": np.arange(len(easy)) % 5, "algorithm": ""}
    )


@pytest.mark.parametrize("effect", [0, 0.2])
def test_the_gain_from_familiar_subgraphs_is_not_fooled_by_easy_problems(effect, rng):
    runs = [
        planted_problems(rng, lambda easy, lucky: 0.3 + 0.4 * easy + effect * lucky)
        for _ in range(15)
    ]
    assert runs[0]["seen"].corr(runs[0]["right"]) > 0.3
    found = pd.DataFrame(map(subgraphs.familiarity_gain, runs))
    assert found["mean"].mean() == pytest.approx(effect, abs=0.025)
    assert ((found["low"] < effect) & (effect < found["high"])).sum() >= 12
    positive, negative = np.sum([[c.passed for c in subgraphs.controls(r)] for r in runs], axis=0)
    assert (positive, negative >= 12) == (15, True)


def test_a_model_that_never_errs_fails_the_positive_control(rng):
    assert not subgraphs.controls(planted_problems(rng, lambda easy, lucky: 1))[0].passed
