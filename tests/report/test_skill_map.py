import re
from pathlib import Path

import pytest

from lesion import SkillMap
from lesion.report.page import render
from lesion.report.run import page
from lesion.report.skill_map.picture import heat_map

SAMPLES = Path(__file__).parents[1] / "samples"


@pytest.fixture(scope="module")
def found():
    found = SkillMap.load(SAMPLES / "map-2")
    cells = found.cells.copy()
    cells.loc[2, "items"] = 0
    return found.changed(cells=cells, skipped={"<b>$noise$": "too few items"})


def test_the_page_gives_every_cell_to_the_pointer_and_keeps_names_as_text(found):
    html = render(page(found))
    tips = re.findall(r'<rect x="(\d+)" y="(\d+)"[^>]*>\s*<title>(.*?)</title>', html, re.DOTALL)
    assert len(tips) == 9
    for column, row, text in tips:
        knockout, task = found.skills[int(row)], found.skills[int(column)]
        assert f"without {knockout}\n{task} loses {found.damage.at[knockout, task]:.2f} [" in text
        assert ("estimated" in text) == (found.square("items").at[knockout, task] == 0)
    assert "&lt;b&gt;$noise$" in html
    assert "<b>$noise" not in html
    assert "damage" not in html


def test_the_labels_fit_the_figure(found):
    (figure := heat_map(found)).draw_without_rendering()
    assert figure.bbox_inches.count_contains(figure.get_tightbbox().corners()) == 4


def test_the_command_for_a_pair_keeps_the_maps_stand_in(found):
    found = found.changed(settings=found.settings.changed(ablation="mean"))
    assert "ablation='mean'" in found.command("skill 0", "skill 2")


def test_a_map_without_skills_has_a_report():
    assert "Set aside" in render(page(SkillMap.load(SAMPLES / "maps-1/checkpoints/%2E%2E")))
