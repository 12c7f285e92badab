"""From learning curves to the study's answer, on planted data."""

import math

import numpy as np
import pytest
from scipy import stats
from statsmodels.duration.hazard_regression import PHReg

from lesion import LesionError
from lesion.stats import comparison
from lesion.studies.curriculum.arithmetic import Network
from lesion.studies.curriculum.decision import decide, smallest_visible
from lesion.studies.curriculum.paper import HAZARD_RATIO, RATES
from lesion.studies.curriculum.plan import Run
from lesion.studies.curriculum.results import Curves, Graph
from lesion.studies.curriculum.summary import findings
from lesion.studies.curriculum.table import measure, read_rows, second_phases, write_rows

GRAPH = Graph(second_singular_value=2, margin=0, isolated_per_block=0)
FIRST = Curves(step=(5,), addition=(1,), loss=(0,))


def row(accuracy, steps, wiring="biregular", seed=0):
    names = ("addition", "loss", "multiplication", "mirror_trained", "mirror_unseen")
    second = Curves(step=steps, **dict.fromkeys(names, accuracy)) if steps else None
    network = Network(modulus=97, width=128, wiring=wiring, sparsity=0.977)
    return measure(Run(network, seed, False, GRAPH, FIRST, second))


@pytest.mark.parametrize(
    ("accuracy", "expected"),
    [([0.4, 0.96, 0.08], (0.96, True, False, 2)), ([0.4, 0.7, 0.6], (0.7, False, True, 3))],
)
def test_a_loss_spike_does_not_set_the_ceiling(accuracy, expected):
    found = row(accuracy, [1, 2, 3])
    assert (found.ceiling, found.escaped, found.partial, found.steps_to_escape_or_end) == expected


def test_the_tests_give_known_values():
    eleven, four = ([index < count for index in range(15)] for count in (11, 4))
    assert comparison.fisher_greater(eleven, four) == pytest.approx(0.0134, abs=5e-5)
    assert comparison.wilcoxon_paired(range(1, 7), [0] * 6) == pytest.approx(2 / 2**6)
    assert math.isnan(comparison.wilcoxon_paired([1, 2], [1, 2]))
    assert comparison.student_interval([1, 3])["high"] == pytest.approx(2 + 12.706, abs=1e-3)
    # With four a side, only 4/4 against 0/4 is under 0.05; with three, nothing is.
    assert comparison.fisher_power(4, 0.7, 0.2) == pytest.approx(0.7**4 * 0.8**4)
    assert comparison.fisher_power(3, 1, 0) == 0


def test_a_run_cut_short_leaves_the_survival_curve_without_failing():
    steps, share = comparison.survival([1, 2, 3, 4], [True, False, True, False])
    assert steps == [0, 1, 2, 3, 4]
    assert share == pytest.approx([1, 3 / 4, 3 / 4, 3 / 8, 3 / 8])


def test_the_log_rank_test_gives_a_value_worked_out_by_hand():
    # At the three events, the first group is 2 of 4, 1 of 3 and 0 of 1 of those still running.
    first, second = ([1, 3], [True, False]), ([2, 4], [True, True])
    excess, variance = 1 - (1 / 2 + 1 / 3), 1 / 4 + 2 / 9
    assert comparison.log_rank(first, second) == pytest.approx(
        stats.chi2.sf(excess**2 / variance, 1)
    )


@pytest.mark.parametrize("second", [([3], [False]), ([3], [True]), ([], [])])
def test_the_log_rank_test_needs_an_event_that_either_group_could_have_had(second):
    first = ([3], second[1] or [True])
    assert math.isnan(comparison.log_rank(first, second))


@pytest.mark.parametrize(
    ("first", "second"),
    [(([3], [False]), ([3], [False])), (([3], [True]), ([], [])), (([3], [True]), ([2], [False]))],
)
def test_the_hazard_ratio_needs_an_event_with_both_groups_still_running(first, second):
    assert math.isnan(comparison.hazard_ratio(first, second)["mean"])


def test_the_hazard_ratio_is_finite_where_one_group_has_every_event():
    # With a share p of the hazard, the penalised likelihood is p^1.5 (1 - p)^0.5, highest at 3/4.
    found = comparison.hazard_ratio(([1], [True]), ([2], [False]))
    assert found["mean"] == pytest.approx(3, rel=1e-4)
    for end in (found["low"], found["high"]):
        p = end / (1 + end)
        assert math.log(0.75**3 * 0.25 / (p**3 * (1 - p))) == pytest.approx(3.8415, abs=1e-3)


def planted_times(rng, sizes, ratio):
    """Tied and cut short, as checks at fixed steps leave them."""
    times = [
        np.ceil(rng.exponential(20 / rate, n)) for n, rate in zip(sizes, (ratio, 1), strict=True)
    ]
    return [(own.clip(max=30), own <= 30) for own in times]


def test_the_hazard_ratio_of_large_groups_is_that_of_a_cox_regression():
    groups = planted_times(np.random.default_rng(0), (400, 1000), 3)
    times, happened = map(np.concatenate, zip(*groups, strict=True))
    in_first = np.repeat([[1.0], [0.0]], (400, 1000), axis=0)
    fit = PHReg(times, in_first, status=happened, ties="efron").fit()
    expected = np.exp([*fit.params, *fit.conf_int()[0]])
    assert list(comparison.hazard_ratio(*groups).values()) == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize(("sizes", "ratio"), [((20, 20), 2), ((8, 20), 5), ((8, 20), 1 / 3)])
def test_the_hazard_ratio_finds_and_covers_a_planted_one(sizes, ratio):
    rng = np.random.default_rng(0)
    found = [comparison.hazard_ratio(*planted_times(rng, sizes, ratio)) for _ in range(200)]
    assert np.median([own["mean"] for own in found]) == pytest.approx(ratio, rel=0.15)
    covered = [own["low"] < ratio < own["high"] for own in found]
    assert np.mean(covered) == pytest.approx(0.95, abs=0.04)


@pytest.mark.parametrize(
    ("rates", "ends", "expected", "within"),
    [
        (RATES, (1, 1), comparison.log_rank_power(15, HAZARD_RATIO), 0.1),
        ((0.7, 0.7), (1, 0.3), 0.05, 0.04),
    ],
    ids=["the paper's effect", "no effect, and one group cut short"],
)
def test_the_log_rank_test_has_its_power_and_its_level(rates, ends, expected, within):
    rng, significant = np.random.default_rng(0), []
    for _ in range(300):
        times = [rng.exponential(-1 / math.log(1 - rate), 15) for rate in rates]
        groups = [(own.clip(max=end), own < end) for own, end in zip(times, ends, strict=True)]
        significant.append(comparison.log_rank(*groups) < 0.05)
    assert np.mean(significant) == pytest.approx(expected, abs=within)


@pytest.mark.parametrize(
    ("biregular", "bernoulli", "expected"),
    [
        (range(1, 11), range(11, 21), "Reproduced"),
        (range(11, 21), range(1, 11), "Not reproduced: Bernoulli"),
        (range(1, 17), range(2, 18), "Not reproduced: neither"),
        (range(1, 17), range(2, 17), "This run can't tell: it has 31 of the 32 escapes"),
        (range(17, 27), range(18, 28), "This run can't tell: it has 7 of the 32 escapes"),
        (range(21, 31), range(21, 31), "This run can't tell: it has 0 of the 32 escapes"),
        (range(1, 10), range(11, 21), "This run can't tell: it has 9 of the 10 seeds"),
        (range(1, 11), [], "This run can't tell: it has 0 of the 10 seeds"),
    ],
)
def test_the_answer_follows_the_planted_times_to_escape(biregular, bernoulli, expected):
    rows = [
        row([1.0 if time <= 20 else 0.4], [min(time, 20)], wiring, seed)
        for wiring, times in (("biregular", biregular), ("bernoulli", bernoulli))
        for seed, time in enumerate(times)
    ]
    assert decide(second_phases(rows)).startswith(expected)


def test_the_deciding_test_censors_a_stopped_run_and_keeps_its_seed():
    escaped = [row([1.0], [1 + seed], "biregular", seed) for seed in range(10)]
    stopped = [row([0.4], [15], "bernoulli", seed) for seed in range(10)]
    table = second_phases(run.changed(seed_finished=False) for run in escaped + stopped)
    assert findings(table)[1].text.startswith("Reproduced")


def test_the_smallest_visible_hazard_ratio_has_its_power():
    assert comparison.log_rank_power(32, smallest_visible(32)) == pytest.approx(0.8, abs=1e-3)


def test_unequal_groups_have_their_power_at_the_smallest_visible_hazard_ratio():
    rng, ratio = np.random.default_rng(0), smallest_visible(100, 20 / 80)
    significant = [
        comparison.log_rank(
            (rng.exponential(1 / ratio, 20), [True] * 20), (rng.exponential(1, 80), [True] * 80)
        )
        < 0.05
        for _ in range(200)
    ]
    assert np.mean(significant) == pytest.approx(0.8, abs=0.08)


def test_an_extra_wiring_is_set_against_both_main_ones():
    first_escape = {"biregular": 1, "poor-expander": 1, "bernoulli": 11}
    rows = [row([1.0], [at + s], name, s) for name, at in first_escape.items() for s in range(10)]
    escapes, _, extra, *_ = findings(second_phases(rows))
    (_, first, same, _), (_, second, sooner, _) = extra.tables[0].rows
    assert (first, second) == ("biregular 97.7%", "bernoulli 97.7%")
    assert same["mean"] == pytest.approx(1)
    assert sooner["low"] > 1
    medians = escapes.tables[0].columns.index("median step of escape")
    assert [own[medians] for own in escapes.tables[0].rows] == [5, 5, 15]


def test_a_table_keeps_every_kind_of_run_and_another_file_is_refused(tmp_path):
    rows = [row([0.4, 1], [1, 2]).changed(verdict="double"), row([0.6], [1]), row([], [])]
    write_rows(path := tmp_path / "table.csv", rows)
    assert read_rows(path) == rows
    assert len(second_phases(rows)) == 2
    path.write_text("some notes")
    with pytest.raises(LesionError, match=r"table\.csv is not a table"):
        read_rows(path)
