import pytest
import torch
from torch import nn

from lesion.studies.composition import face
from lesion.studies.composition.family import Family
from lesion.studies.composition.scaling import decodability
from lesion.studies.stimuli.hyperteacher import Tasks, Teacher
from lesion.studies.stimuli.support import ring_or_halves, split

CPU = torch.device("cpu")
FAMILY = Family(Teacher(8, 2, 4, 0), 0, CPU)
SEEN, UNSEEN = (Tasks(some, 8) for some in ring_or_halves(8, True))


def test_decodability_is_one_where_the_task_is_present_and_none_where_it_is_not():
    batches, blind = (FAMILY.fixed(SEEN, 500, 0), FAMILY.fixed(UNSEEN, 500, 1)), nn.Linear(12, 6)
    blind.weight.data[:, :8] = 0
    assert decodability(nn.Identity(), "", *batches) > 0.999
    assert decodability(blind, "", *batches) < 0.02


def test_the_invertible_encoding_hides_the_task_from_a_probe_and_loses_nothing():
    family = Family(Teacher(16, 3, 4, 0), 0, CPU, "invertible")
    seen, unseen = (Tasks(some, 16) for some in split("random", 16, 3, 0.75, 0))
    fitted, held_out = family.fixed(seen, 512, 0), family.fixed(unseen, 512, 1)
    assert decodability(nn.Identity(), "", fitted, held_out) == pytest.approx(0.56, abs=0.15)

    values = held_out.inputs[:, 0, :16].double()
    for layer, weights in reversed([*enumerate(family._encoder._couplings)]):
        fixed, (first, second, last) = (
            torch.arange(16) % 2 == layer % 2,
            map(torch.Tensor.double, weights),
        )
        scale, shift = ((((values * fixed) @ first).sigmoid() @ second).sigmoid() @ last).chunk(
            2, 1
        )
        values = torch.where(fixed, values, (values - shift) / (1 + scale.tanh() / 2))
    assert (values - held_out.tasks).abs().max() < 0.05  # Weights differ by 0.1 at least.


def test_the_factored_network_draws_the_picture_exactly():
    inputs = torch.rand(500, 4) * 2 - 1
    torch.testing.assert_close(face.factored()(inputs), face.brightness(inputs))
    picture = face.brightness(face.pixels()).view(32, 32)
    assert face.asymmetry(picture) == pytest.approx(0, abs=1e-9)
    assert face.asymmetry(torch.randn(200, 200)) == pytest.approx(0.5, abs=0.02)
