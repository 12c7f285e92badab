"""The studies of semantics, familiarity and demonstrations, on results with a planted answer."""

import re

import numpy as np
import pytest
import tiny
import torch

from lesion import LesionError
from lesion.gauges.sparsity import sparsity_of
from lesion.runs.trials import Results
from lesion.studies.reading import demonstrations, familiarity, pretrained, semantics
from lesion.studies.reading.familiarity_trials import GAUGES, VIEWS, Learned, Recalled, reshaped
from lesion.studies.stimuli.facts import QUESTIONS


@pytest.fixture
def no_model(monkeypatch):
    model = pretrained.Pretrained(name="planted", sha256="")
    monkeypatch.setattr(pretrained, "pinned", lambda name, causal=True: model)


def estimates(summary):
    """The number before each interval of the headline."""
    return [float(number) for number in re.findall(r"(-?\d+\.\d+) \[", summary.headline)]


def failed(summary):
    assert summary.sections[0].title == "Controls"
    names = [name for name, *_, passed in summary.sections[0].tables[0].rows if not passed]
    assert ("can't answer" in summary.headline) == bool(names)
    return names


def deductions(shares):
    """Of a model that leans far towards Yes, and gets these shares of the problems right."""
    settings, results, rng = semantics.Settings(problems=200), Results(), np.random.default_rng(0)
    for trial in semantics.plan(settings, results):
        right = rng.permutation(200) < 200 * shares.get(trial.condition, 0.5)
        true = np.where(right, 6.0, 4.0).tolist()
        results[trial] = semantics.Deduced(true=true, false=[5] * 200, example="")
    return semantics.summarise(settings, results, None)


@pytest.mark.parametrize("symbols", [0.7, 0.9])
def test_semantics_measures_what_symbols_cost(no_model, symbols):
    shares = {"real": 0.9, "real, no rules": 0.8, "symbols": symbols, "other symbols": symbols}
    assert estimates(deductions(shares)) == pytest.approx([0.9, symbols - 0.9, -0.4])
    assert failed(deductions(shares | {"other symbols": 0.5})) == ["other symbols minus symbols"]


def test_semantics_has_no_answer_from_a_model_at_chance(no_model):
    assert len(failed(deductions({}))) == 2


def test_only_semantics_takes_an_encoder_decoder(tmp_path):
    tiny.build("t5", decoder_start_token_id=0).save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    (trial, *_) = semantics.plan(semantics.Settings(model=str(tmp_path)), Results())
    items = [{"prompt": "w1 w2", "good": "w3", "bad": "w4"}]
    assert trial.model.margins(items, torch.device("cpu")).item() != 0
    with pytest.raises(LesionError, match="causal"):
        pretrained.check_model(familiarity.Settings(model=str(tmp_path)))


def ladder(hard=0.0, planted=0.01, hard_margin=-1):
    """Lists differ far more in sparsity than the questions about one list do."""
    settings, rng = familiarity.Settings(items=100, seeds=1), np.random.default_rng(0)
    questions, noise = np.tile(list(QUESTIONS), 100), rng.normal(0, 0.005, (100, len(QUESTIONS)))
    energy = (rng.uniform(0.3, 0.6, (100, 1)) + noise - noise.mean(axis=0)).ravel()
    energy += hard * (questions == "hard") - 0.03 * (questions == "shifted")
    recalled = Recalled(
        margin=np.where(questions == "hard", hard_margin, 1).tolist(),
        gauges=dict.fromkeys(VIEWS, dict.fromkeys(GAUGES, energy.tolist())),
        planted=(energy + planted).tolist(),
    )
    groups = dict.fromkeys(["familiar", "unfamiliar"], dict.fromkeys(GAUGES, (0, 1)))
    check = {f"{group} {name}": 0 for group in groups for name in ("accuracy", *GAUGES)}
    *ladders, learner = familiarity.plan(settings, Results())
    results = Results(dict.fromkeys(ladders, recalled))
    results[learner] = Learned(checks=[{"step": 1, **check}], **groups)
    return familiarity.summarise(settings, results, None)


@pytest.mark.parametrize("hard", [0, 0.02])
def test_familiarity_measures_sparsity_within_a_list(no_model, hard):
    summary = ladder(hard)
    assert (failed(summary), estimates(summary)) == ([], [-3, 100 * hard])
    # 2.8 standard errors of a difference between two questions, whatever the lists' spread.
    smallest = float(summary.headline.split()[-1].rstrip("."))
    assert smallest == pytest.approx(2.8 * 0.5 * 2**0.5 / 100**0.5, rel=0.2)


def test_familiarity_has_no_answer_from_a_blind_gauge_or_a_flat_ladder(no_model):
    assert failed(ladder(planted=0)) == ["energy: planted minus easy"]
    assert failed(ladder(hard_margin=1)) == ["accuracy: hard minus easy"]


def chosen_for_a_copier(telling, copies=True):
    """The model gives its last example's label. A `telling` sparsity follows the right one."""
    settings, rng = demonstrations.Settings(pool=40, queries=200), np.random.default_rng(0)
    (choosing,) = demonstrations.plan(settings, Results())
    labels = np.array([good == "foo" for _, good, _ in choosing.examples + choosing.queries])
    likeness = rng.random((200, 40)) + 0.05 * (labels[40:, None] == labels[:40])
    results = Results({choosing: choosing.by_method(telling * labels + rng.random(240), likeness)})
    for trial in demonstrations.plan(settings, results)[1:]:
        said = [re.findall(r": (\w+)\n", prompt * copies) or ["foo"] for prompt, *_ in trial.items]
        margins = [(own[-1] == item[1]) - 0.5 for own, item in zip(said, trial.items, strict=True)]
        results[trial] = demonstrations.Answers(margins=margins)
    return demonstrations.summarise(settings, results, None)


def test_demonstrations_finds_a_gain_only_where_sparsity_tells_of_the_answer(no_model):
    telling, idle = chosen_for_a_copier(True), chosen_for_a_copier(False)
    assert failed(telling) == failed(idle) == []
    assert abs(estimates(idle)[1]) < 0.1 < 0.2 < estimates(telling)[1]


def test_demonstrations_has_no_answer_from_a_model_that_ignores_examples(no_model):
    assert len(failed(chosen_for_a_copier(True, copies=False))) == 2


def test_forcing_moves_sparsity_and_not_the_norm():
    hidden = torch.randn(50, 512)
    sparser, denser, control = (
        reshaped(hidden, 1.3),
        reshaped(hidden, 0.7),
        reshaped(hidden, 1.3, True),
    )
    hoyer = [sparsity_of(h)["hoyer"].mean() for h in (denser, hidden, control, sparser)]
    assert hoyer[0] + 0.05 < min(hoyer[1:3]) <= max(hoyer[1:3]) < hoyer[3] - 0.05
    for changed in (sparser, denser, control):
        torch.testing.assert_close(changed.norm(dim=1), hidden.norm(dim=1))
    assert 0.9 < (control - hidden).norm() / (sparser - hidden).norm() < 1.1
