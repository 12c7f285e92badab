from pathlib import Path

import pytest
from scipy import stats

from lesion import Result, read_figures, read_table
from lesion.report.comparison import compare

SAMPLES = Path(__file__).parents[1] / "samples"


@pytest.fixture(scope="module")
def run():
    return Result.load(SAMPLES / "dissociation-2")


def rows_of(summary, title):
    return next((s.tables[0].rows for s in summary.sections if s.title == title), [])


def test_a_planted_loss_is_found_with_a_binomial_interval(run):
    items = run.items.copy()
    items.loc[:19, "intact"] = -1  # A fifth of task a, which was all right.
    found = compare({"before": run, "after": run.changed(items=items)}).table
    by_measure = {(row["task"], row["measure"][-1]): row for row in found}
    lost = by_measure["a", "y"]
    assert (lost["items"], lost["first"], lost["this"]) == (100, 1, 0.8)
    expected = stats.binom.ppf([0.975, 0.5, 0.025], 100, 0.2) / -100
    assert [lost["low"], lost["mean"], lost["high"]] == pytest.approx(expected, abs=0.015)
    assert by_measure["a", "a"]["mean"] == pytest.approx(-0.2)
    assert [row["mean"] for row in found if row["task"] == "b"] == [0, 0, 0]


def test_other_items_are_not_paired(run):
    items = run.items.copy()
    items.loc[0, "group"] = "another input"
    summary = compare({"one": run, "two": run.changed(items=items)})
    assert {row["task"] for row in summary.table} == {"b"}
    assert "other items for a" in summary.notes[0]
    unknown = run.changed(items=run.items.assign(text="", group="row 1"))
    assert not compare({"one": unknown, "two": unknown}).table


def test_only_the_items_that_both_runs_measured_are_paired():
    run = Result.load(SAMPLES / "dissociation-3")
    items = run.items.copy()
    items.loc[:9, items.columns.str.startswith("without")] = float("nan")
    found = compare({"one": run, "two": run.changed(items=items)}).table
    assert [row["items"] for row in found if row["task"] == "a"] == [60, 50, 50]


def test_overlap_against_chance(run):
    swapped = run.changed(seed_masks={"a": run.seed_masks["a"], "b": run.seed_masks["a"]})
    same, apart = rows_of(compare({"one": run, "two": swapped}), "Overlap of the masks")
    # Two random halves share a quarter of all units, and cover three quarters.
    assert same == ["a", "one and two", "the same", 8, "1.000", "0.333"]
    assert apart[3:] == [0, "0.000", "0.333"]


def test_the_command_compares_both_formats_and_writes_a_report(tmp_path, lesion_cli):
    folders = [SAMPLES / f"dissociation-{version}" for version in (1, 2)]
    status, out, _ = lesion_cli("compare", *folders, "--out", tmp_path)
    assert (status, out.splitlines()[0]) == (0, "All 2 runs have the verdict double.")
    assert "different releases" in out
    assert set(read_table(tmp_path)["run"]) == {"dissociation-2"}
    assert list(read_figures(tmp_path)) == ["selectivity"]


@pytest.mark.parametrize("name", ["run.json", "result.json", "report.html"])
def test_a_users_file_is_not_replaced(tmp_path, lesion_cli, name):
    (tmp_path / name).write_text('{"mine": 1}')
    folders = [SAMPLES / f"dissociation-{version}" for version in (2, 3)]
    status, _, error = lesion_cli("compare", *folders, "--out", tmp_path)
    assert (status, f"{name} is in the way" in error) == (2, True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ['{"mine": 1}']


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["dissociation-2"], "at least two"),
        (["dissociation-2", "dissociation-2"], "given twice"),
        (["dissociation-2", "study-1"], "holds a study"),
        (["dissociation-2", "missing"], "no result.json"),
    ],
)
def test_mistakes(lesion_cli, names, cause):
    status, _, error = lesion_cli("compare", *(SAMPLES / name for name in names))
    assert status == 2
    assert cause in error
