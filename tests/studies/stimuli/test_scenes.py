from functools import partial

import numpy as np
import pytest
import shapely
import torch
from PIL import Image, ImageDraw

from lesion import OddOneOut
from lesion.studies.stimuli import scenes
from lesion.studies.stimuli.augment import flipped, simclr_views
from lesion.studies.stimuli.pixels import Seen, read_back, shortcuts
from lesion.studies.stimuli.shapes import outline
from lesion.studies.subroutines.pictures import shortcut_accuracy
from lesion.studies.subroutines.stimuli import Stimuli

KINDS = [(True, True), (True, False), (False, True), (False, False)]


def boxes(*corners):
    image = Image.new("RGB", (40, 40), "white")
    for colour, box in zip(["red", "green", "blue"], corners, strict=False):
        ImageDraw.Draw(image).rectangle(box, outline=colour)
    return np.asarray(image).transpose(2, 0, 1)


@pytest.mark.parametrize(
    ("corners", "seen"),
    [
        ([(5, 5, 9, 9), (0, 0, 20, 20)], Seen(2, 1, (1, 1))),
        ([(1, 5, 9, 9), (0, 0, 20, 20)], Seen(2, 1, (2,))),
        ([(21, 21, 25, 25), (0, 0, 20, 20)], Seen(2, 0, (2,))),
        ([(22, 5, 26, 9), (0, 0, 20, 20), (26, 5, 30, 9)], Seen(3, 0, (1, 2))),
    ],
)
def test_the_pixel_reader_sees_known_drawings(corners, seen):
    assert read_back(boxes(*corners)) == seen


def test_shortcuts_of_a_known_drawing():
    found = shortcuts(boxes((2, 3, 11, 7))[None])
    assert (found["ink"].item(), found["box"].item()) == (26, 50)


def test_an_outline_fills_the_unit_box_and_encloses_its_centre():
    for seed in range(10):
        shape = outline(np.random.default_rng(seed), gap=0.07, hole=0.2)
        assert shapely.bounds(shapely.Polygon(shape)) == pytest.approx([-0.5, -0.5, 0.5, 0.5])
        assert shapely.contains_xy(shapely.Polygon(shape), 0, 0)


@pytest.mark.parametrize("seed", range(6))
def test_each_kind_shows_what_the_truth_table_says(seed):
    def seen(task):
        return map(read_back, scenes.draw_images(task, KINDS, 64, np.random.default_rng(seed)))

    assert [(s.nested == 1, s.clumps == (2,)) for s in seen("inside-contact")] == KINDS

    found = list(seen("number-contact"))
    number = found[0].shapes
    assert [(s.shapes == number, len(s.clumps) == 1) for s in found] == KINDS
    assert all(s.shapes in (2, 3, 4) and abs(s.shapes - number) <= 1 for s in found)

    found = list(seen("inside-number"))
    assert found[0].shapes in (4, 6)
    assert [(s.shapes == 2 * s.nested, s.shapes == found[0].shapes) for s in found] == KINDS


@pytest.mark.parametrize("task", scenes.TASKS)
def test_the_geometry_is_mostly_right_before_the_pixel_check(task):
    rng, right = np.random.default_rng(0), []
    for kind in KINDS * 10:
        arrange, is_right = scenes.TASKS[task](rng, partial(outline, rng), 0.5, False)(*kind)
        if (shapes := arrange()) is not None:
            right.append(is_right(read_back(scenes.paint(shapes, 128, rng))))
    assert np.mean(right) > 0.85


def shortcut_accuracies(task, count, matched):
    made = Stimuli(
        task=task,
        split="validation",
        rule=None,
        count=count,
        side=48,
        legible=True,
        matched=matched,
    ).generate()
    images, (a, b) = made["stimuli"], made["kinds"].T
    tasks = [
        OddOneOut(images, a, b, rule, context=made["context"])
        for rule in ("both", "test-a", "test-b")
    ]
    return np.array([[shortcut_accuracy(t, images, cue) for t in tasks] for cue in ("ink", "box")])


def test_matching_brings_planted_shortcuts_to_chance(monkeypatch):
    def rectangle(kind, _, rng, __):
        image = np.full((3, 48, 48), 255, np.uint8)
        image[:, : rng.integers(10, 30) + 14 * kind[0], : rng.integers(10, 30) + 14 * kind[1]] = 0
        yield scenes.Drawing(image, lambda: True)

    monkeypatch.setitem(scenes.TASKS, "planted", lambda *_: lambda *kind: kind)
    monkeypatch.setattr(scenes, "_drawings", rectangle)
    assert shortcut_accuracies("planted", 256, matched=False).min() > 0.45
    assert shortcut_accuracies("planted", 256, matched=True) == pytest.approx(0.25, abs=0.1)


@pytest.mark.parametrize("task", scenes.TASKS)
def test_matched_images_still_show_their_kinds(task):
    kinds = [(True, True), (False, True)]
    one, other = map(
        read_back, scenes.draw_images(task, kinds, 48, np.random.default_rng(0), matched=True)
    )
    assert {
        "inside-contact": (one, other) == (Seen(3, 1, (1, 2)), Seen(3, 0, (1, 2))),
        "number-contact": one.shapes != other.shapes and len(one.clumps) == len(other.clumps) == 1,
        "inside-number": one.shapes == other.shapes == 2 * one.nested > 2 * other.nested,
    }[task]


@pytest.mark.real
@pytest.mark.parametrize("task", scenes.TASKS)
def test_ink_and_box_are_at_chance_on_matched_images(task):
    plain, matched = (shortcut_accuracies(task, 128, matched) for matched in (False, True))
    print(f"{task}: up to {plain.max():.2f} plain; matched {matched.round(2).tolist()}")
    assert plain.max() > 0.6
    # A test set has 24 odd images, so one accuracy has a standard error of about 0.07.
    assert matched == pytest.approx(0.25, abs=0.15)


def test_views_keep_a_white_ground_and_flips_keep_the_labels():
    image = torch.from_numpy(boxes((12, 14, 16, 18), (10, 10, 28, 25)).copy())[None]
    turned = [flipped(image, way)[0].numpy() for way in range(8)]
    assert len({view.tobytes() for view in turned}) == 8
    assert {read_back(view) for view in turned} == {Seen(2, 1, (1, 1))}
    views = simclr_views(image.expand(50, -1, -1, -1), np.random.default_rng(0))
    assert len(views.unique(dim=0)) == 50
    assert views[:, :, 0, 0].min() > 240
    assert (views.flatten(1).amin(dim=1) < 200).all()
