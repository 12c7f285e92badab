import json
import subprocess
import sys

import pytest
import tiny
import torch
from tiny import build, from_hub

from lesion import Mask, Pairs, ablated, masked, score
from lesion.studies.stimuli.demo import NOUNS, agreement_items


def test_dissociate_then_score_with_its_mask_then_report(saved, tmp_path, lesion_cli):
    files = [saved / "one.csv", saved / "two.csv"]
    options = ["--out", tmp_path, "--steps", 10, "--unit", "head", "--size", 2, "--device", "cpu"]
    (tmp_path / "general.txt").write_text("\n".join(f"The dog w{n} runs" for n in range(12)))
    options += ["--general", tmp_path / "general.txt", "--method", "hard-concrete"]
    status, out, _ = lesion_cli("dissociate", saved / "model", *files, *options)
    assert status == 0
    assert out.startswith(json.loads((tmp_path / "result.json").read_text())["verdict"])

    mask_file, model = tmp_path / "masks" / "one.safetensors", build("gpt2")
    _, out, _ = lesion_cli("score", saved / "model", files[0], "--mask", mask_file, "--json")
    with masked(model, Mask.load(mask_file)):
        expected = score(model, Pairs.read(files[0], tiny.tokenizer()))
    assert json.loads(out)["margins"] == pytest.approx(expected["margins"], abs=1e-4)
    assert json.loads(out)["accuracy"] < 1
    assert lesion_cli("score", saved / "model", files[0])[1] == "accuracy 1.000 on 60 items\n"

    page = (tmp_path / "report.html").read_text()
    assert "rise in general loss" in page
    (tmp_path / "report.html").unlink()
    assert lesion_cli("report", tmp_path)[0] == 0
    assert (tmp_path / "report.html").read_text() == page


def test_score_takes_a_list_of_names(saved, tmp_path, lesion_cli):
    (names := tmp_path / "units.txt").write_text("L0.H0-2, L1.N3")
    _, out, _ = lesion_cli("score", saved / "model", saved / "one.csv", "--mask", names, "--json")
    model, task = build("gpt2"), Pairs.read(saved / "one.csv", tiny.tokenizer())
    with ablated(model, Mask.without(model, "L0.H0 L0.H1 L0.H2 L1.N3"), "mean", reference=task):
        assert json.loads(out)["margins"] == pytest.approx(score(model, task)["margins"], abs=1e-4)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("score ./nowhere one.csv", "no such folder"),
        ("score . one.csv", "can't load the model"),
        ("score model none.csv", "none.csv: no such file"),
        ("score model one.csv --mask two.csv", "not the name of a unit"),
        ("score model one.csv --device tpu", "no device 'tpu'"),
        ("score model", "requires an argument"),
        ("dissociate model one.csv --out run", "from 2 to 16 tasks"),
        ("dissociate model one.csv ./one.csv --out run", "two files are named 'one'"),
        ("dissociate model one.csv two.csv --out one.csv", "is a file"),
        ("dissociate model one.csv two.csv --out run --steps 0", "steps"),
        ("dissociate model one.csv two.csv --out run --unit layer", "layer"),
        ("dissociate model one.csv two.csv --out run --include nothing*", "matches no site"),
        ("report model", "no result.json"),
    ],
)
def test_a_mistake_exits_with_2_and_names_its_cause(
    saved, lesion_cli, monkeypatch, arguments, cause
):
    monkeypatch.chdir(saved)
    status, out, err = lesion_cli(*arguments.split())
    assert (status, out) == (2, "")
    assert cause in err
    assert not (saved / "run").exists()


def test_a_model_without_its_output_layer_or_in_a_pickle_is_refused(saved, tmp_path, lesion_cli):
    model = build("neox")
    model.base_model.save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    assert "would be left random" in lesion_cli("score", tmp_path, saved / "one.csv")[2]
    (tmp_path / "model.safetensors").unlink()
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    status, _, err = lesion_cli("score", tmp_path, saved / "one.csv")
    assert status == 2
    assert "safetensors" in err


WITHOUT_TORCH = """
import sys
from lesion.cli import main

for arguments in sys.argv[1:]:
    try:
        main(arguments.split())
    except SystemExit:
        pass
    assert arguments != "--help" or "numpy" not in sys.modules
assert not {"torch", "pandas", "matplotlib"} & set(sys.modules)
"""


def test_help_and_wrong_arguments_are_answered_without_torch():
    mistakes = {
        "dissociate m a.csv b.csv": "give a run folder",
        "map m a.csv b.csv --out run --heads 2": "goes with --site",
        "study vision": "give a run folder",
        "study vision --out run --workers 0": "workers: Input should be greater",
        "study vision --out run --workers 2 --cluster here": "not both",
        "report nowhere": "no result.json",
    }
    command = [sys.executable, "-c", WITHOUT_TORCH, "--help", *mistakes]
    shown = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "dissociate" in shown.stdout
    assert len(shown.stdout.splitlines()) <= 24
    for line, cause in zip(shown.stderr.splitlines(), mistakes.values(), strict=True):
        assert line.startswith("error: ")
        assert cause in line


def test_the_demo_items_are_balanced_one_token_answers():
    items = agreement_items()
    for rows in items.values():
        assert sorted(row["good"] for row in rows) == sorted(row["bad"] for row in rows)
        assert {row["group"] for row in rows} == set(NOUNS)
    _, tokenizer = from_hub("EleutherAI/pythia-70m")
    answers = {row["good"] for rows in items.values() for row in rows}
    assert {len(tokenizer(f" {answer}").input_ids) for answer in answers} == {1}
