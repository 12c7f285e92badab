import numpy as np
import pytest

from lesion.report.page import Section, Summary
from lesion.stats.comparison import student_interval
from lesion.studies.controls import Control, controlled, smallest_visible

UP, DOWN, FLAT = ({"mean": m, "low": m - 0.1, "high": m + 0.1} for m in (0.3, -0.3, 0.05))
FOUND = Summary("It helps.", [], [Section("The real case")])


@pytest.mark.parametrize(
    ("expected", "passes"), [("above 0", UP), ("below 0", DOWN), ("none", FLAT)]
)
def test_a_control_passes_only_with_its_own_answer(expected, passes):
    for effect in (UP, DOWN, FLAT, student_interval([0.3])):
        assert Control("planted", effect, expected).passed == (effect is passes)


def test_the_controls_come_first_and_a_failed_one_withdraws_the_answer():
    good = controlled(FOUND, [Control("planted", UP, "above 0")], FLAT)
    assert good.headline == "It helps. The run could have seen an effect of 0.14."
    assert [section.title for section in good.sections] == ["Controls", "The real case"]

    bad = controlled(FOUND, [Control("planted", UP, "above 0"), Control("twin", UP, "none")], FLAT)
    assert bad.headline.startswith("This run can't answer")
    assert "twin" in bad.headline
    assert "It helps" not in bad.headline


def test_the_smallest_visible_effect_is_seen_in_four_runs_of_five():
    noise = np.random.default_rng(0).normal(size=(400, 100))
    size = np.mean([smallest_visible(student_interval(run)) for run in noise[:20]])
    seen = [student_interval(run + size)["low"] > 0 for run in noise]
    assert np.mean(seen) == pytest.approx(0.8, abs=0.06)
