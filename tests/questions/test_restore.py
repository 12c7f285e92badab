import copy
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import tiny
import torch
import transformers as hf
from tiny import planted, sign_tasks, snapshot

from lesion import LesionError, LesionWarning, Mask, Pairs, restore, score
from lesion.report.commands import editing
from lesion.report.run import page_of
from lesion.results.edit import Edit
from lesion.units.changes import Changed, Changes
from lesion.units.sites import Cut

pytestmark = pytest.mark.filterwarnings("ignore::lesion.LesionWarning")


@pytest.fixture
def models():
    """The fine-tune gains "b", which the base has backwards, and gets "a" backwards instead."""
    base, tuned = planted(), planted()
    tuned[2].weight.data[:2] *= -0.2
    base[2].weight.data[2:] *= -0.2
    return tuned, base


def test_only_the_harmful_change_is_undone(models, tmp_path):
    tasks, before = sign_tasks(), list(map(snapshot, models))
    mended = restore(*models, {"a": tasks["a"]}, keep={"b": tasks["b"]}, out=tmp_path)
    assert list(map(snapshot, models)) == before
    assert min(score(mended, task)["accuracy"] for task in tasks.values()) > 0.95
    edit = Edit.load(tmp_path)
    assert edit.accuracy["a"].lost["high"] < -0.9 < 0.9 < edit.accuracy["a"].change["low"]
    of_a = edit.units["label"].isin([f"2.N{unit}" for unit in range(0, 16, 2)])
    assert edit.units[of_a]["harm"].min() > 0 == edit.units[~of_a]["harm"].max()
    assert edit.units[of_a]["kept"].max() < 0.1 < 0.99 < edit.units[~of_a]["kept"].min()
    assert not edit.cautions


def test_without_a_skill_to_keep_it_says_so(models):
    with pytest.warns(LesionWarning, match="No skill was named to keep"):
        restore(*models, sign_tasks())


@pytest.mark.parametrize("family", ["gpt2", "neox", "llama", "bert", "resnet", "mixtral"])
def test_shares_of_none_and_of_all_give_the_two_models_and_a_unit_owns_both_its_sides(family):
    base = tiny.build(family)
    tuned, layout = copy.deepcopy(base), Mask.full(base, "neuron").layout
    for parameter in tuned.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    changes = Changes.between(base, tuned, layout)
    for share, model in enumerate((base, tuned)):
        wanted = tiny.logits(model)
        with changes.applied(tuned, torch.full((changes.size,), float(share))):
            torch.testing.assert_close(tiny.logits(tuned), wanted)
    if family != "mixtral":
        shares, mended = torch.ones(changes.size), copy.deepcopy(tuned)
        shares[3] = 0
        changes.write_into(mended, shares)
        pairs = zip(mended.parameters(), tuned.parameters(), strict=True)
        assert sum(not torch.equal(*two) for two in pairs) == 3  # Two weights, and a bias or gate.


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("shape", "axis", "owner", "count"),
    [
        ((12, 4), 0, None, 3),
        ((12, 4), 1, None, 4),
        ((6, 4, 3), (0, 2), None, 18),
        ((12, 4), None, 1, 2),
        ((40,), None, None, 1),
        ((), None, 0, 1),
    ],
)
def test_a_blend_in_pieces_has_the_plain_gradient(shape, axis, owner, count, dtype, monkeypatch):
    monkeypatch.setattr("lesion.units.changes.PIECE", 20)
    (base, tuned), pull = torch.randn(2, *shape).to(dtype), torch.randn(shape)
    cut, shares = Cut("weight", shape, axis, owner), torch.rand(count, requires_grad=True)
    plain = base.float() + cut.spread(shares) * (tuned.float() - base.float())
    found = Changed(cut, base, tuned, slice(None)).blend(shares)
    torch.testing.assert_close(found, plain)
    torch.testing.assert_close(*(torch.autograd.grad(own, shares, pull) for own in (found, plain)))


@pytest.fixture
def work(saved, tmp_path, monkeypatch):
    import peft

    monkeypatch.chdir(shutil.copytree(saved, tmp_path / "work"))
    config = peft.LoraConfig(target_modules=["c_fc"], fan_in_fan_out=True, init_lora_weights=False)
    adapted = peft.get_peft_model(hf.AutoModelForCausalLM.from_pretrained("model"), config)
    adapted.save_pretrained("adapter")
    return adapted


def test_the_command_mends_an_adapter_into_a_checkpoint_whose_figures_it_reports(work, lesion_cli):
    typed = "restore adapter --base model one.csv --keep two.csv --device cpu --out run"
    assert lesion_cli(*typed.split())[0] == 0
    model = hf.AutoModelForCausalLM.from_pretrained("run/model")
    tokenizer = hf.AutoTokenizer.from_pretrained("run/model")
    stored, items = json.loads(Path("run/result.json").read_text()), pd.read_csv("run/items.csv")
    for name, own in items.groupby("task"):
        margins = torch.tensor(score(model, Pairs.read(f"{name}.csv", tokenizer))["margins"])
        margins = margins[own["item"].to_numpy() - 1]
        assert margins.tolist() == pytest.approx(own["after"].tolist(), abs=1e-5)
        assert (margins > 0).float().mean().item() == pytest.approx(
            stored["accuracy"][name]["after"]
        )
    assert stored["accuracy"]["one"]["after"] > stored["accuracy"]["one"]["before"]
    assert lesion_cli(*editing(Edit.load(Path("run"))).split()[1:], "--device", "cpu")[0] == 0


def test_several_files_may_follow_the_base(lesion_cli, monkeypatch):
    given = []
    monkeypatch.setattr("lesion.restore", lambda *named, keep, **_: given.extend([*named, keep]))
    monkeypatch.setattr("lesion.cli.restore.show_edit", lambda _: None)
    typed = "restore tuned --base base a.csv b.csv --keep c.csv d.csv --out run"
    assert lesion_cli(*typed.split())[0] == 0
    assert given == ["tuned", "base", *([Path(f"{n}.csv") for n in own] for own in ("ab", "cd"))]


def test_a_live_adapter_is_merged_in_a_copy(work):
    base, before = tiny.build("gpt2"), snapshot(work)
    mended = restore(work, base, {"one": Pairs.read("one.csv", tiny.tokenizer())})
    assert snapshot(work) == before
    assert mended.state_dict().keys() == base.state_dict().keys()


def test_models_that_do_not_match_are_refused_before_any_work(tmp_path):
    other = planted()
    torch.nn.init.normal_(other[0].weight)
    torch.nn.init.normal_(other[2].weight)
    for base, cause in [
        (planted(), "same weights"),
        (planted(copies=2), "has the shape"),
        (planted()[:1], "only one of them has"),
        (other, "unrelated"),
    ]:
        with pytest.raises(LesionError, match=cause):
            restore(planted(), base, sign_tasks(), out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_stored_restoration_opens():
    folder = Path(__file__).parents[1] / "samples" / "restoration-1"
    assert Edit.load(folder).accuracy["first"].role == "restored"
    assert page_of(folder).headline.startswith("Undoing part")
