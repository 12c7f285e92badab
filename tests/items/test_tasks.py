import gzip
import json
import pickle
import random
import warnings

import numpy as np
import pytest
import tiny
import torch
import transformers as hf
from PIL import Image
from tiny import build

from lesion import Classify, LesionError, LesionWarning, Pairs, read_tasks, score
from lesion.cli.item_flags import ItemFlags
from lesion.items.files import ItemFile
from lesion.items.image_folder import open_image
from lesion.items.options import ItemOptions

SENTIMENTS = {0: "NEGATIVE", 1: "POSITIVE", 2: "MIXED"}
ANIMALS = {0: "tabby, tabby cat", 1: "crane", 2: "crane", 3: "sea lion"}
TEXTS = ["The dog runs near the old cabinet", "keys", "The dog", "keys"]


def file_of(path, **options):
    return ItemFile(path=path, options=ItemOptions(**options))


def sizes(path, **options):
    return {name: len(rows) for name, rows in file_of(path, **options).read().items()}


def plain_margins(logits, labels):
    rows = zip(torch.cat(logits).tolist(), labels, strict=True)
    return [own[label] - max(own[:label] + own[label + 1 :]) for own, label in rows]


def text_classifier(family, names=SENTIMENTS):
    tokenizer = tiny.tokenizer(masked=True)
    tokenizer.pad_token = "[UNK]"
    config = build("gpt2" if family == "gpt2" else "bert").config
    if family == "fnet":
        config = hf.FNetConfig(vocab_size=50, hidden_size=16, num_hidden_layers=1)
    config.id2label = names
    return hf.AutoModelForSequenceClassification.from_config(config).eval(), tokenizer


@pytest.fixture
def skills(tmp_path):
    lines = [f"{'ab'[n % 3 == 0]},w{n},dog,key" for n in range(30)]
    (tmp_path / "all.csv").write_text("\n".join(["UID,prompt,good,bad", *lines]))
    return tmp_path / "all.csv"


@pytest.fixture
def animals(tmp_path):
    rng = np.random.default_rng(0)
    for name, mode in [("Sea_Lion/a.JFIF", "RGB"), ("tabby/b.png", "P"), ("tabby/x/c.png", "L")]:
        path = tmp_path / "animals" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(20, 30, 3), dtype="u1")).convert(mode).save(path)
    (tmp_path / "animals" / "tabby" / "._b.png").write_text("what macOS leaves")
    return tmp_path / "animals"


@pytest.fixture(scope="module")
def vit():
    return build("vit", id2label=ANIMALS), hf.ViTImageProcessorPil(size={"height": 16, "width": 16})


def test_a_column_gives_many_tasks_and_a_cap_a_nested_sample(skills):
    assert sizes(skills) == {"all": 30}
    assert sizes(skills, task_column="uid") == {"b": 10, "a": 20}
    assert sizes(skills, columns="task=UID", items=12) == {"b": 10, "a": 12}
    few, more = (read_tasks(skills, None, None, items=n)["all"].groups for n in (5, 10))
    assert set(few) < set(more) != {f"w{n}" for n in range(10)}
    file = file_of(skills, columns={"task": "UID"}, join="")
    assert len({file, ItemFile.model_validate_json(file.model_dump_json())}) == 1


def test_a_folder_is_one_task_or_holds_several(skills, animals, tmp_path):
    def under(path):
        return [file.path for file in ItemFile.under(path, ItemOptions())]

    assert (under(skills), under(animals), under(tmp_path)) == ([skills], [animals], [skills])
    skills.unlink()
    assert under(tmp_path) == [animals]
    (tmp_path / "empty").mkdir()
    with pytest.raises(LesionError, match="empty is a folder"):
        sizes(tmp_path / "empty")


def test_a_folder_is_read_at_any_depth_but_not_its_notes_or_runs(tmp_path):
    files = ["a.txt", "b.csv.gz", "x/test.csv", "y/z/test.csv", "y/c.tsv", "run/units.csv"]
    for path in map(tmp_path.joinpath, files):
        path.parent.mkdir(parents=True, exist_ok=True)
        content = b"good,bad\nDogs run,Dogs runs"
        path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    (tmp_path / "run" / "run.json").write_text("{}")
    (tmp_path / "notes.txt").write_text("Written on Monday, in a hurry.")
    with pytest.warns(LesionWarning, match=r"notes\.txt: left out.*1 such"):
        files = ItemFile.under(tmp_path, ItemOptions())
    assert [name for file in files for name in file.read()] == [
        "a",
        "b",
        "x-test",
        "c",
        "y-z-test",
    ]


def test_every_run_names_the_columns_it_read_and_left_out(skills, saved_model, lesion_cli):
    _, _, err = lesion_cli("score", saved_model, skills, "--columns", "good=bad,bad=good")
    expected = "read prompt, good (as bad), bad (as good); left out the text in uid"
    assert err.count(f"{skills}: {expected}") == 1
    flags = ["--prompt", r"{uid}\n{prompt}", "--prompt", "{prompt} {uid}"]
    _, out, err = lesion_cli("score", saved_model, skills, *flags)
    assert "on 60 items" in out
    assert "left out" not in err


@pytest.mark.parametrize(
    ("names", "labels", "classes"),
    [
        (["toxic"], ["Toxic", "1", "0", "false"], [1, 1, 0, 0]),
        (["1", "2", "3"], ["1", "3", "2.0"], [0, 2, 1]),
        (["0", "1"], ["1", "0"], [1, 0]),
        (["LABEL_0"], ["LABEL_0"], "has one logit"),
        (["1", "2", "3"], ["0", "1"], "named by numbers"),
        (["1 star", "2 stars", "3 stars"], ["1", "2"], "named by numbers"),
        (["no", "yes"], ["9" * 5000], "no class"),
    ],
)
def test_a_label_means_what_the_models_names_say(names, labels, classes):
    model, tokenizer = text_classifier("bert", dict(enumerate(names)))
    rows = [{"text": "dog", "label": label} for label in labels]
    if isinstance(classes, str):
        with pytest.raises(LesionError, match=f"item 1: .*{classes}"):
            read_tasks(rows, model, tokenizer)
    else:
        assert read_tasks(rows, model, tokenizer)["items"].labels.tolist() == classes


@torch.no_grad()
@pytest.mark.parametrize("problem", ["multi_label_classification", "regression"])
def test_outputs_that_do_not_compete_are_refused(problem):
    model, tokenizer = text_classifier("bert")
    model.config.problem_type = problem
    with pytest.raises(LesionError, match="aren't classes that compete"):
        score(model, Classify(["dog"], [1], processor=tokenizer))
    one = Classify(["dog"], [1], processor=tokenizer, logits=lambda output: output.logits[:, 2])
    expected = model(**tokenizer("dog", return_tensors="pt")).logits[0, 2].item()
    assert score(model, one)["margins"] == pytest.approx([expected], abs=1e-5)


def test_a_transparent_image_lies_on_white(tmp_path):
    Image.new("RGBA", (2, 2), (255, 0, 0, 0)).save(tmp_path / "clear.png")
    Image.new("LA", (2, 2), (0, 51)).save(tmp_path / "faint.png")
    Image.new("P", (2, 2), 0).save(tmp_path / "palette.png", transparency=0)
    found = [
        open_image(path).convert("RGB").getpixel((0, 0)) for path in sorted(tmp_path.iterdir())
    ]
    assert found == [(255, 255, 255), (204, 204, 204), (255, 255, 255)]


@torch.no_grad()
@pytest.mark.parametrize("family", ["bert", "fnet", "gpt2"])
def test_a_text_classifier_gives_the_margins_of_each_text_alone(family, tmp_path):
    model, tokenizer = text_classifier(family)
    rows = zip(TEXTS, ["positive", "0", "MIXED", "2"], strict=True)
    (tmp_path / "a.csv").write_text("\n".join(["sentence,label", *map(",".join, rows)]))
    task = read_tasks(tmp_path / "a.csv", model, tokenizer, columns="text=sentence")["a"]
    logits = [model(**tokenizer(text, return_tensors="pt")).logits for text in TEXTS]
    expected = pytest.approx(plain_margins(logits, [1, 0, 2, 2]), abs=1e-5)
    assert score(model, task)["margins"] == expected
    assert score(model, pickle.loads(pickle.dumps(task)))["margins"] == expected
    assert score(model, Classify(TEXTS, [1, 0, 2, 2], processor=tokenizer))["margins"] == expected
    assert (task.chance, task.texts[2]) == (1 / 3, "The dog [MIXED]")
    assert task.groups[1] == task.groups[3] != task.groups[2]


@torch.no_grad()
def test_a_text_classifier_takes_two_texts():
    model, tokenizer = text_classifier("bert")
    rows = [{"text": "The dog", "text_pair": "keys are", "label": 1}]
    logits = model(**tokenizer("The dog", "keys are", return_tensors="pt")).logits
    found = score(model, read_tasks(rows, model, tokenizer)["items"])["margins"]
    assert found == pytest.approx(plain_margins([logits], [1]), abs=1e-5)


@pytest.mark.parametrize(
    ("row", "options", "cause"),
    [
        ({"text": "dog", "label": "postive"}, {}, "item 2: .*no class 'postive'.*'POSITIVE'"),
        ({"text": "dog", "label": 3}, {}, "item 2: .*index below 3"),
        ({"text": "dog " * 40, "label": 1}, {}, "item 2: .*42 tokens long"),
        ({"text": "dog", "label": 1}, {"chat": True}, "--chat doesn't apply"),
    ],
)
def test_a_bad_labelled_text_is_named(row, options, cause):
    model, tokenizer = text_classifier("bert")
    with pytest.raises(LesionError, match=cause):
        tasks = read_tasks([{"text": "key", "label": 0}, row], model, tokenizer, **options)
        score(model, tasks["items"])


def test_items_and_model_of_different_kinds_are_refused(skills, animals):
    with pytest.raises(LesionError, match=r"need a text classifier.*GPT2LMHeadModel"):
        read_tasks([{"text": "dog", "label": 1}], build("gpt2"), tiny.tokenizer())
    model, tokenizer = text_classifier("bert")
    with pytest.raises(LesionError, match="need an image classifier"):
        read_tasks(animals, model, tokenizer)
    with pytest.raises(LesionError, match="A classifier takes the columns 'text' and 'label'"):
        score(model, read_tasks(skills, model, tokenizer)["all"])
    for texts in (TEXTS, np.array(TEXTS), {"text": TEXTS}):
        with pytest.raises(LesionError, match="need `processor=`"):
            Classify(texts, [0, 1, 0, 1])


@torch.no_grad()
def test_images_go_through_the_models_processor_when_they_are_needed(animals, vit):
    model, processor = vit
    task = read_tasks(animals, model, processor)["animals"]
    paths = [animals / name for name in ("Sea_Lion/a.JFIF", "tabby/b.png", "tabby/x/c.png")]
    inputs = [processor(Image.open(path).convert("RGB"), return_tensors="pt") for path in paths]
    expected = plain_margins([model(**own).logits for own in inputs], [3, 0, 0])
    assert score(model, task)["margins"] == pytest.approx(expected, abs=1e-5)
    paths[2].unlink()
    with pytest.raises(LesionError, match=r"c\.png"):
        score(model, task)


def test_a_photograph_is_turned_upright(tmp_path, vit):
    upright = Image.fromarray(np.random.default_rng(0).integers(256, size=(9, 9, 3), dtype="u1"))
    exif = Image.Exif()
    exif[0x0112] = 3
    upright.save(tmp_path / "a.png")
    upright.rotate(180).save(tmp_path / "b.png", exif=exif)
    task = Classify([tmp_path / "a.png", tmp_path / "b.png"], [0, 0], processor=vit[1])
    first, second = score(vit[0], task)["margins"]
    assert first == pytest.approx(second, abs=1e-5)


def test_a_bad_image_or_class_is_named(animals, vit):
    (animals / "tabby" / "d.heic").write_text("")
    with pytest.warns(LesionWarning, match=r"d\.heic: left out"):
        read_tasks(animals, *vit)
    (animals / "Sea_Lion").rename(animals / "crane")
    with pytest.raises(LesionError, match=r"classes \[1, 2\] are all named 'crane'"):
        read_tasks(animals, *vit)
    broken = animals / "tabby" / "b.png"
    broken.write_bytes(broken.read_bytes()[:200])
    with pytest.raises(LesionError, match=r"b\.png: damaged"):
        sizes(animals)
    Image.new("I;16", (4, 4), 3000).save(broken)
    with pytest.raises(LesionError, match=r"b\.png: more than 8 bits"):
        sizes(animals)


def test_score_shows_tokens_and_scores_each_task(skills, saved_model, lesion_cli):
    flags = ["--task-column", "UID", "--columns", "good=bad,bad=good", "--join", r"\n"]
    status, out, _ = lesion_cli("score", saved_model, skills, *flags, "--show", 1)
    assert status == 0
    assert out.splitlines()[:2] == [f"{skills}, line 2", "  right  '[CLS]' ' w0' [' key']"]
    assert out.splitlines()[-1].startswith("a: accuracy")
    found = json.loads(lesion_cli("score", saved_model, skills, *flags, "--show", 1, "--json")[1])
    plain = json.loads(lesion_cli("score", saved_model, skills, "--json")[1])["margins"]
    assert found["tasks"]["b"]["margins"] == pytest.approx([-m for m in plain[::3]], abs=1e-4)
    status, _, err = lesion_cli("score", saved_model, skills, "--join", "", "--show", 1)
    assert (status, "line 2" in err) == (2, True)  # Unjoined, "w0dog" is no word of the tokenizer.


def test_the_files_of_a_folder_may_differ_in_their_layouts_and_columns(tmp_path):
    files = {
        "a.csv": "prompt,good,bad\nDogs,run,runs",
        "b.csv": "lead,yes,no\nDogs,run,runs",
        "c.txt": "Dogs\truns\trun",
        "d.tab": "prefix\tform\tclass\nDogs\trun\tcorrect\nDogs\truns\twrong",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    flags = ItemFlags(columns=["b::prompt=lead,good=yes,bad=no", "c::prompt=1,good=3,bad=2"])
    stored = [file.model_dump_json() for file in ItemFile.under(tmp_path, flags.options())]
    read = [ItemFile.model_validate_json(file).read() for file in stored]
    found = {name: item.texts for tasks in read for name, (item,) in tasks.items()}
    assert found == dict.fromkeys("abcd", ("Dogs", "Dogs", "run", "runs"))


def test_a_quiet_reading_says_nothing(tmp_path, capsys):
    (tmp_path / "a.csv").write_text("good,bad\nDogs run,Dogs runs\nDogs run,Dogs run")
    with warnings.catch_warnings(action="error"):
        assert len(file_of(tmp_path / "a.csv").read(quiet=True)["a"]) == 1
    assert capsys.readouterr().err == ""


@pytest.mark.parametrize("seed", [0, 1, 42])
def test_a_sample_is_unrelated_to_how_the_file_was_drawn(seed):
    answers = random.Random(seed).choices(["is", "are"], k=2000)
    rows = [{"prompt": f"w{n}", "good": good, "bad": "be"} for n, good in enumerate(answers)]
    sampled = [item.good.strip() for item in Pairs(rows, None, items=400).items]
    assert sampled.count("is") == pytest.approx(200, abs=40)
