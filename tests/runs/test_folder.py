import csv
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sums import FIRST, ONE, SECOND, Add, finish, refuse

from lesion import LesionError
from lesion.runs.folder import file_stem, publish, require_available
from lesion.runs.run import open_run
from lesion.runs.table import as_csv, load_table

TEXTS = ["NA", "null", "", " ", "007", "-5 + 3", "'=1", "'tis", "a\r=1+1", "\t@x", 'é\r\n"b",']


def test_a_table_keeps_its_text_exactly_and_holds_no_formula(tmp_path):
    margins = [np.nan, *np.random.default_rng(0).normal(size=len(TEXTS) - 1)]
    table = pd.DataFrame({"text": TEXTS, "task": "NA", "=margin": margins})
    publish(tmp_path, {"items.csv": as_csv(table)})
    path = tmp_path / "items.csv"
    pd.testing.assert_frame_equal(load_table(path), table, check_exact=True)
    with path.open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    assert len(rows) == len(TEXTS)
    for cell in [*header, *(row[0] for row in rows)]:
        assert not cell.lstrip().startswith(("=", "+", "-", "@"))


@pytest.mark.parametrize("content", [None, "", '{"format": 1, "iden', "[]", '{"format": 1}'])
def test_a_damaged_run_json_is_made_again_and_still_keeps_other_runs_out(tmp_path, content):
    finish(tmp_path)
    before = (path := tmp_path / "run.json").read_text()
    path.unlink() if content is None else path.write_text(content)
    with pytest.raises(LesionError, match="job was sums, now products"):
        require_available(tmp_path, {"job": "products"})
    assert finish(tmp_path)[SECOND[0]].total == 11
    assert path.read_text() == before


def test_a_folder_that_holds_no_work_is_free(tmp_path):
    with pytest.raises(LesionError, match="no such item"):
        finish(tmp_path, lambda _: [Add(term=1, call=refuse)])
    with open_run(tmp_path, {"job": "corrected"}, ONE) as run:
        assert run.finish(lambda _: FIRST)[FIRST[1]].total == 2
    shutil.rmtree(tmp_path / "trials")
    assert len(finish(tmp_path)) == 6


@pytest.mark.parametrize("name", ["report.html", "units.csv", "cells.csv", "run.json", "masks/a"])
def test_a_folder_with_someone_elses_files_is_refused(tmp_path, name):
    (path := tmp_path / name).parent.mkdir(exist_ok=True)
    path.write_text("mine")
    with pytest.raises(LesionError, match=f"{path.name} is in the way"):
        finish(tmp_path)
    assert path.read_text() == "mine"


def test_a_file_that_came_after_the_claim_is_not_replaced_either(tmp_path):
    finish(tmp_path)
    (tmp_path / "units.csv").write_text("mine")
    with pytest.raises(LesionError, match=r"units\.csv is in the way"):
        finish(tmp_path)
    with pytest.raises(LesionError, match=r"units\.csv is in the way"):
        publish(tmp_path, {"items.csv": "ours", "units.csv": "ours"})
    assert (tmp_path / "units.csv").read_text() == "mine"
    assert not (tmp_path / "items.csv").exists()


def test_publishing_clears_only_its_own_files_inside_the_folder(tmp_path):
    publish(run := tmp_path / "run", {"masks/a b": "1", "masks/c": "2"})
    for path in (run / "masks" / "mine", tmp_path / "outside"):
        path.write_text("mine")
    with (run / ".exported").open("a") as ledger:
        ledger.write("\nmasks/../../outside")
    publish(run, {"masks/c": "3"}, ["masks"])
    assert sorted(path.name for path in run.glob("masks/*")) == ["c", "mine"]
    assert (tmp_path / "outside").exists()


def test_a_table_has_a_byte_order_mark_only_where_excel_needs_one():
    plain, other = (as_csv(pd.DataFrame({"task": [name]})) for name in ("verbs", "глаголы"))
    assert (next(csv.reader(plain.splitlines())), other[0]) == (["task"], "\ufeff")


def test_an_unfinished_run_of_an_older_algorithm_says_why_and_keeps_its_files(tmp_path):
    finish(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.json")}
    with (
        pytest.raises(LesionError, match="older version of lesion began it"),
        open_run(tmp_path, {"algorithm": 2, "job": "sums"}, ONE),
    ):
        pass
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.json")} == before


def test_a_record_of_the_first_release_resumes(tmp_path):
    finish(tmp_path)
    record = json.loads((path := tmp_path / "trials" / FIRST[0].key / "trial.json").read_text())
    del record["files"]
    path.write_text(json.dumps(record))
    assert finish(tmp_path, lambda _: [FIRST[0].changed(call=refuse)])[FIRST[0]].total == 1


def test_a_full_disk_corrupts_nothing(tmp_path, disk_fills):
    with disk_fills(4):
        finish(tmp_path)
    assert [finish(tmp_path)[trial].total for trial in SECOND] == [11, 12, 13]


def test_any_name_makes_a_file_name_of_its_own(tmp_path):
    names = ["verbs", "a/../b@1", "ж" * 46, "ж" * 47, "\ud83d"]
    for name in names:
        (tmp_path / f"{file_stem(name)}@10.safetensors").touch()
    assert len(list(tmp_path.iterdir())) == len(names)
    assert file_stem("a/ж b") == "a%2F%D0%B6 b"
