import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import tiny
from markupsafe import escape
from tiny import planted, sign_tasks

import lesion
from lesion import Mask, Result, Search, dissociate
from lesion.report.commands import repeating
from lesion.report.page import render
from lesion.report.verdict import page
from lesion.report.verdict.text import brief, disagreement
from lesion.results.records import FirstChoice, Rule, Said

SAMPLES = Path(__file__).parents[1] / "samples"


@pytest.fixture(autouse=True)
def _no_report_is_written(monkeypatch):
    monkeypatch.setattr("lesion.report.run.write_report", lambda folder, result: None)


def methods(result):
    return page.page(result).methods


def evidence(result):
    return result.model_dump(exclude={"provenance": True, "files": True, "model": {"name"}})


@pytest.fixture(scope="module")
def heads(saved):
    model = tiny.build("gpt2")
    tasks = {n: lesion.Pairs.read(saved / f"{n}.csv", tiny.tokenizer()) for n in ("one", "two")}
    return dissociate(model, tasks, unit="head", size=2, search=Search(method="attribution"))


@pytest.mark.parametrize(
    "flags",
    [
        "--unit head --site *.attn.c_proj --heads 2 --size 1 --method attribution --mask-seeds 2 "
        "--items 50 --join ' ' --columns good=good --seed 3",
        "--mask one=units.txt --ablation zero --transfer one=two.csv --general general.txt",
    ],
    ids=["a search", "a given mask"],
)
def test_the_command_repeats_the_run(saved, tmp_path, monkeypatch, lesion_cli, flags):
    monkeypatch.chdir(shutil.copytree(saved, tmp_path / "work"))
    Path("units.txt").write_text("L0.N1 L1.N2")
    Path("general.txt").write_text("\n".join(f"The dog w{n} runs" for n in range(12)))
    here = ["--workers", 1, "--device", "cpu"]
    typed = shlex.split(f"dissociate model one.csv two.csv --out run {flags}")
    assert lesion_cli(*typed, *here)[0] == 0
    monkeypatch.chdir("run")
    _, *again = shlex.split(repeating(Result.load(".")), comments=True)
    assert lesion_cli(*again, *here)[0] == 0
    assert evidence(Result.load("again")) == evidence(Result.load("."))


def test_the_call_repeats_a_run_from_python(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, tasks = planted(), sign_tasks(items=100)
    search = Search(method="hard-concrete", steps=2)
    first = dissociate(model, tasks, include="*", size=0.25, mask_seeds=2, search=search, seed=1)
    again = eval(repeating(first), {"lesion": lesion, "model": model, "tasks": tasks})
    assert evidence(again) == evidence(first)
    text = methods(first).text
    for fact in ("2 replicates", "(seed 1)", "fixed at 25% of the"):
        assert fact in text


def test_each_format_gets_the_methods_of_its_own_protocol():
    old, new = (methods(Result.load(SAMPLES / f"dissociation-{n}")) for n in (1, 2))
    for fact in ("40% for training", "the value zero", "Savarese"):
        assert (fact in old.text, fact in new.text) == (True, False)
    for fact in ("blind knockout", "its mean value", "below 0.25"):
        assert (fact in old.text, fact in new.text) == (False, True)
    assert "earlier release" in old.command
    assert [reference.split()[0] for reference in old.references] == ["The", "Savarese,"]


def test_the_first_screen_has_the_runs_own_figures():
    result = Result.load(SAMPLES / "dissociation-2")
    found, certainty, steps = map(" ".join, brief(result).values())
    task = result.tasks["a"]
    assert (
        f"a loses 100% of its margin and has an accuracy of {task.ablated_accuracy['a']:.2f}"
        in found
    )
    assert "b, loses 0% of its margin and has an accuracy of 1.00 (intact 1.00)" in found
    assert f"[{task.selectivity['low']:.2f}, {task.selectivity['high']:.2f}] for a" in certainty
    assert "`transfer=`" in steps


def test_the_methods_are_the_stored_rules_in_order():
    result = Result.load(SAMPLES / "dissociation-2")
    rules = {"z": Rule(value=0.77, text="First 0.77."), "a": Rule(text="Then this.")}
    text = methods(result.changed(rules=rules)).text
    assert "First 0.77. Then this." in text
    assert "0.25" not in text


def test_a_knockout_that_needs_its_stand_in_is_named_beside_the_verdict():
    result = Result.load(SAMPLES / "dissociation-2")
    assert not disagreement(result)
    zero = result.ablations["zero"]
    zero = zero.changed(selectivity=zero.selectivity | {"a": {"mean": 0.02, "low": 0, "high": 0.1}})
    result = result.changed(ablations=result.ablations | {"zero": zero})
    told = "a gives a selectivity of 1.00 under mean ablation, but 0.02 under zero"
    assert told in page.page(result).notes[0]
    assert told in " ".join(str(result).split())


def test_with_twins_a_stand_in_disagrees_by_the_runs_own_rule():
    result = Result.load(SAMPLES / "dissociation-3")
    zero, slight = result.ablations["zero"], {"mean": 0.1, "low": 0, "high": 0.2}
    ablations = {"zero": zero.changed(margin_loss=zero.margin_loss | {"a": slight})}
    assert "but 0.10 under zero" in disagreement(result.changed(ablations=ablations))
    lenient = {"carries_over": Rule(value=0.1, text="")}
    assert not disagreement(result.changed(ablations=ablations, rules=lenient))


def test_a_figure_stands_beside_the_size_that_it_was_measured_at():
    result = Result.load(SAMPLES / "dissociation-3")
    task = result.tasks["a"]
    grown = task.changed(seeds=[seed.changed(size=99) for seed in task.seeds])
    assert grown.sizes == task.blind.sizes
    assert " 99" not in brief(result.changed(tasks={"a": grown}))["What was found"][0]


def test_what_the_model_says_is_shown_as_text():
    result = Result.load(SAMPLES / "dissociation-3")
    said = Said(text="<i>France", right=" Paris", intact=" Paris", ablated="\n")
    choice = FirstChoice(items=9, intact=0.9, ablated=0.2, examples=[said])
    result = result.changed(tasks={"a": result.tasks["a"].changed(first_choice={"b": choice})})
    assert "from 0.90 to 0.20 on b" in str(result)
    html = render(page.page(result))
    assert "&lt;i&gt;France" in html
    assert "&#39;\\n&#39;" in html


def test_the_curves_are_drawn_with_their_sizes():
    result = Result.load(SAMPLES / "dissociation-3")
    task, axes = result.tasks["a"], result.figures["damage-by-size"].axes[0]
    lines = [line.get_xydata().tolist() for line in axes.lines]
    for measure in ("necessity", "sufficiency"):
        assert task.curves[["size", measure]].to_numpy().tolist() in lines
    assert [[task.needed_size, 0], [task.needed_size, 1]] in lines


def test_the_grid_shades_each_removed_head_by_its_effect(heads):
    for axes, name in zip(heads.figures["heads"].axes, heads.tasks, strict=False):
        cells = axes.collections[0].get_array()
        shaded = {
            f"L{layer}.H{head}": cells[layer, head] for layer, head in np.argwhere(~cells.mask)
        }
        assert shaded == dict(heads.units.set_index("task").loc[name, ["label", "effect"]].values)


def test_neurons_and_heads_get_a_figure_each(saved):
    tasks = {n: lesion.Pairs.read(saved / f"{n}.csv", tiny.tokenizer()) for n in ("one", "two")}
    result = dissociate(tiny.build("gpt2"), tasks, size=20, mask_seeds=2)
    drawn = {figure.get_label(): figure for figure in page.figures.places(result)}
    assert drawn.keys() == {"heads", "neurons-by-layer"}
    (axes,) = drawn["neurons-by-layer"].axes
    for layer, count in zip(axes.get_xticklabels(), axes.lines[0].get_ydata(), strict=True):
        own = [n for n in result.masks["one"].labels if n.startswith(f"{layer.get_text()}.N")]
        assert count == len(own)


def test_a_notebook_gets_a_piece_of_a_page(heads):
    html = heads._repr_html_()
    assert escape(heads.sentence) in html
    assert html.count("<svg") == 3
    assert "<body" not in html


@pytest.mark.parametrize("unit", ["head", "neuron", "expert"])
def test_the_labels_of_the_units_give_the_saved_masks_back(unit, tmp_path):
    model, tokenizer = tiny.build("mixtral"), tiny.tokenizer()
    words = np.random.default_rng(0).permuted(np.tile(np.arange(30), (80, 1)), axis=1)[:, :4]
    items = [{"prompt": f"w{a} w{b}", "good": f"w{c}", "bad": f"w{d}"} for a, b, c, d in words]
    margins = lesion.score(model, lesion.Pairs(items, tokenizer))["margins"]
    for item in (item for item, margin in zip(items, margins, strict=True) if margin < 0):
        item["good"], item["bad"] = item["bad"], item["good"]
    tasks = {"a": lesion.Pairs(items[:40], tokenizer), "b": lesion.Pairs(items[40:], tokenizer)}
    search = Search(method="attribution")
    dissociate(model, tasks, unit=unit, size=2, mask_seeds=2, search=search, out=tmp_path)
    result = Result.load(tmp_path)
    for name, own in result.units.groupby("task"):
        saved = Mask.load(tmp_path / "masks" / f"{name}.safetensors")
        assert Mask.without(model, own["label"]) == saved.with_means(None)
    assert (f"{unit}s" in result.figures) == (unit != "neuron")
