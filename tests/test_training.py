import pytest
import torch

from surflow import SurflowWarning
from surflow.training import Rows, Settings, Task, optimize

pytestmark = pytest.mark.parametrize("impatiently", [False])


class Means(torch.nn.Module):
    def __init__(self, parts):
        super().__init__()
        self.means = torch.nn.Parameter(torch.zeros(parts, 1))

    def score(self, parts, x):
        scores = -((x.T - self.means) ** 2)
        return scores if parts is None else scores[parts]


def rows(x, weights=None):
    return Rows((x,), torch.ones(len(x)) if weights is None else weights)


def test_each_part_keeps_its_own_best_state():
    module, x = Means(2), torch.full((64, 2), 3.0)
    held_out = torch.tensor([[1.0, 3.0]])  # the first part overfits on its way from 0 to 3
    optimize([Task(module, Means.score, rows(x), rows(held_out), ["a", "b"])], Settings(learning_rate=0.02))
    assert module.means[:, 0].tolist() == pytest.approx([1, 3], abs=0.06)


def test_a_weighted_fit_finds_the_weighted_mean():
    module, data = Means(1), rows(torch.tensor([[0.0], [4.0]]), torch.tensor([1.0, 3.0]))
    steps = optimize([Task(module, Means.score, data, data)], Settings(learning_rate=0.05))
    assert module.means.item() == pytest.approx(3, abs=0.02)
    assert steps < 1000


def test_a_non_finite_loss_stops_with_its_cause_and_keeps_the_last_good_state():
    def score(module, parts, x):
        return module.score(parts, x) + 0 * (1.5 - module.means).log()

    module, data = Means(1), rows(torch.full((8, 1), 3.0))
    with pytest.warns(SurflowWarning, match=r"step \d+: the model scored nan on training row \d"):
        optimize([Task(module, score, data, data)], Settings(learning_rate=0.02))
    assert 1 < module.means.item() < 1.5
