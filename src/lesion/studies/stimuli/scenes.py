"""The Inside-Contact, Number-Contact and Inside-Number images of Lepori, Serre and Pavlick (2023).

A kind is (A, B): whether each of the task's two properties holds. An image is kept only if its
pixels show its kind, as `pixels.read_back` sees them.
"""

import colorsys
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from math import log
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from lesion.errors import LesionError
from lesion.studies.stimuli.pixels import Seen, read_back, shortcuts
from lesion.studies.stimuli.shapes import Rng, clump, inside, outline, scatter, touching

Kind = tuple[bool, bool]
# An attempt at a scene's shapes, which may find no room, and what its pixels must show.
Plan = tuple[Callable[[], list[np.ndarray] | None], Callable[[Seen], bool]]
# A random outline, from its gap and its hole.
Outlines = Callable[[float, float], np.ndarray]

_ATTEMPTS = 2000
_SLOT_MARGIN = 0.125
_SMALLEST, _LEGIBLE_SMALLEST = 0.5, 0.85
# Matched images differ by less than this factor in ink, and in the side of their bounding box.
_BIN = 1.1
_STOCK = 64


class Drawing(NamedTuple):
    """`is_right` tells whether the image's pixels show its kind."""

    image: np.ndarray
    is_right: Callable[[], bool]


def draw_images(
    task: str,
    kinds: Sequence[Kind],
    side: int,
    rng: Rng,
    legible: bool = False,
    matched: bool = False,
) -> np.ndarray:
    """Images that can share a problem, as uint8 of shape (kinds, 3, side, side).

    `legible` suits small images: it leaves out the smaller sizes of shapes, and keeps shapes that
    must not touch at least three pixels apart. If `matched`, an image's amount of ink and its
    bounding box say next to nothing about its kind.
    """
    outlines = _reused(rng) if matched else partial(outline, rng)
    plan = TASKS[task](rng, outlines, _LEGIBLE_SMALLEST if legible else _SMALLEST, matched)

    def drawings(kind: Kind) -> Iterator[Drawing]:
        return _drawings(plan(*kind), side, rng, legible)

    if not matched:
        return np.stack([next(d.image for d in drawings(kind) if d.is_right()) for kind in kinds])
    sets = _alike(lambda kind: next(drawings(kind)), sorted(set(kinds)), len(kinds))
    return np.stack([sets[at][k] for at, k in zip(rng.permutation(len(sets)), kinds, strict=True)])


def _reused(rng: Rng) -> Outlines:
    """Matching throws most drawings away, and making their outlines would be half of its time."""
    stock = cache(lambda gap, hole: [outline(rng, gap, hole) for _ in range(_STOCK)])
    return lambda gap, hole: stock(gap, hole)[rng.integers(_STOCK)]


def _alike(
    draw: Callable[[Kind], Drawing], kinds: list[Kind], count: int
) -> list[dict[Kind, np.ndarray]]:
    """Sets of one image of each kind, whose ink and bounding box fall into the same bins."""
    waiting: dict[tuple[int, int], dict[Kind, list[Drawing]]] = {}
    sets = []

    def has_one(drawings: list[Drawing]) -> bool:
        while drawings and not drawings[-1].is_right():
            drawings.pop()
        return bool(drawings)

    for kind in kinds * (_ATTEMPTS + 300 * count):
        found = shortcuts((drawing := draw(kind)).image[None])
        bins = (int(log(found["ink"][0], _BIN)), int(log(found["box"][0], _BIN**2)))
        alike = waiting.setdefault(bins, {kind: [] for kind in kinds})
        alike[kind].append(drawing)
        # Reading pixels is slow, so it waits until a set could be complete.
        if all(alike.values()) and all(map(has_one, alike.values())):
            sets.append({kind: drawings.pop().image for kind, drawings in alike.items()})
        if len(sets) == count:
            return sets
    raise LesionError("these images are too small for their kinds to have the same ink and box")


def _drawings(plan: Plan, side: int, rng: Rng, legible: bool) -> Iterator[Drawing]:
    arrange, expected = plan

    def is_right(image: np.ndarray) -> bool:
        return expected(read_back(image)) and (not legible or expected(read_back(image, reach=3)))

    for _ in range(_ATTEMPTS):
        if (shapes := arrange()) is not None:
            image = paint(shapes, side, rng)
            yield Drawing(image, cache(partial(is_right, image)))
    raise LesionError(f"images of {side} pixels are too small to show these shapes")


def paint(shapes: list[np.ndarray], side: int, rng: Rng) -> np.ndarray:
    image = Image.new("RGB", (side, side), "white")
    pen = ImageDraw.Draw(image)
    # The larger outlines go on top, so that one that holds another stays closed.
    for shape in sorted(shapes, key=lambda shape: np.ptp(shape[:, 0])):
        colour = colorsys.hsv_to_rgb(rng.random(), rng.uniform(0.5, 1), rng.random())
        corners = np.rint(np.vstack([shape, shape[:1]]) * (side - 1)).ravel().tolist()
        pen.line(corners, fill=tuple(int(255 * channel) for channel in colour))
    return np.asarray(image).transpose(2, 0, 1)


def _small(rng: Rng, outlines: Outlines, big_size: float) -> np.ndarray:
    return outlines(0.01, 0.05) * rng.uniform(big_size / 4, big_size / 2.5)


def _inside_contact(
    rng: Rng, outlines: Outlines, smallest: float, varied: bool
) -> Callable[[bool, bool], Plan]:
    """If `varied`, a third shape stands apart. Two alone have a smaller box when one is inside."""

    def arrange(is_inside: bool, in_contact: bool) -> list[np.ndarray] | None:
        size = 0.5 * rng.uniform(smallest, 1)
        big, small = outlines(0.07, 0.2) * size, _small(rng, outlines, size)
        third = [[_small(rng, outlines, size)]] if varied else []
        if not is_inside:
            groups = [clump(rng, [big, small])] if in_contact else [[big], [small]]
            return scatter(rng, groups + third)
        held = inside(rng, small, big, clearance=0 if in_contact else 0.2 * size)
        if held is None:
            return None
        return scatter(rng, [[big, touching(held, [big]) if in_contact else held], *third])

    def plan(is_inside: bool, in_contact: bool) -> Plan:
        expected = Seen(2 + varied, is_inside, (1,) * varied + ((2,) if in_contact else (1, 1)))
        return partial(arrange, is_inside, in_contact), expected.__eq__

    return plan


def _number_contact(
    rng: Rng, outlines: Outlines, smallest: float, varied: bool
) -> Callable[[bool, bool], Plan]:
    """If `varied`, each image has its own size of shape. With one size, ink gives the number."""
    number = int(rng.integers(2, 4))
    largest = 0.9 / np.sqrt(4 * number)
    whole, size = outlines(0.007, 0.05) * largest, rng.uniform(smallest, 1)

    def plan(has_number: bool, in_contact: bool) -> Plan:
        count = number if has_number else int(rng.choice([3] if number == 2 else [2, 4]))
        shape = whole * (rng.uniform(_SMALLEST, 1) if varied else size)
        clumps = (count,) if in_contact else (1, count - 1)
        return (
            lambda: scatter(rng, [clump(rng, [shape] * n) for n in clumps], widen=1.1),
            lambda seen: (seen.shapes, seen.clumps) == (count, clumps),
        )

    return plan


def _inside_number(
    rng: Rng, outlines: Outlines, smallest: float, varied: bool
) -> Callable[[bool, bool], Plan]:
    number, smallest = int(rng.integers(2, 4)), _SMALLEST if varied else smallest

    def plan(all_inside: bool, has_number: bool) -> Plan:
        if all_inside:
            contents = ["pair"] * (number if has_number else number + int(rng.choice([-1, 1])))
        elif has_number:
            contents = ["pair"] * (number - 1) + ["big", "small"]
        else:
            contents = ["pair"] * (number - int(rng.integers(2))) + ["either"]
        pairs = contents.count("pair")
        return (
            partial(_fill_slots, rng, outlines, contents, number + 1, smallest),
            lambda seen: (seen.shapes, seen.nested) == (len(contents) + pairs, pairs),
        )

    return plan


def _fill_slots(
    rng: Rng, outlines: Outlines, contents: list[str], slots: int, smallest: float
) -> list[np.ndarray] | None:
    spots = rng.uniform(_SLOT_MARGIN, 1 - _SLOT_MARGIN, (256, slots, 2))
    distances = np.abs(spots[:, :, None] - spots[:, None]).max(axis=3) + np.eye(slots)
    nearest = distances.min(axis=2)
    spread_out = np.flatnonzero(nearest.min(axis=1) > min(0.9 / slots, 0.3))
    if not len(spread_out):
        return None
    shapes = []
    for content, spot, room in zip(
        contents, spots[spread_out[0]], nearest[spread_out[0]], strict=False
    ):
        room = min(room, 2 * spot.min(), 2 * (1 - spot.max()))
        shapes += [
            shape + spot for shape in _slot(rng, outlines, content, room * rng.uniform(smallest, 1))
        ]
    return shapes


def _slot(rng: Rng, outlines: Outlines, content: str, size: float) -> list[np.ndarray]:
    if content == "small":
        return [_small(rng, outlines, size)]
    if content == "either":  # Outline and size are separate coin flips.
        shape = outlines(0.08, 0.2) if rng.random() < 0.5 else outlines(0.01, 0.05)
        return [shape * (size if rng.random() < 0.5 else rng.uniform(size / 4, size / 2.5))]
    while True:
        big = outlines(0.08, 0.2) * size
        if content == "big":
            return [big]
        if (held := inside(rng, _small(rng, outlines, size), big)) is not None:
            return [big, held]


TASKS = {
    "inside-contact": _inside_contact,
    "number-contact": _number_contact,
    "inside-number": _inside_number,
}
