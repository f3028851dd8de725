"""The continual-learning paper's measures, and the stand-ins for its old classes."""

import numpy as np
import pytest
import torch

from sonoguide_trainer.comparisons.forgetting import forgetting
from sonoguide_trainer.comparisons.planes import Gaussian


def test_new_classes_that_take_everything_show_only_when_all_compete():
    truth = torch.tensor([0, 0, 0, 1, 2, 3])
    before = torch.eye(2)[[0, 0, 0, 1, 0, 0]]
    after = torch.cat([0.1 * before, 0.9 * torch.eye(2)[[0, 0, 0, 0, 0, 0]]], dim=1)
    found = forgetting(before, after, truth, old=2)
    assert (found["AccDiff, own task"], found["AccDiff, all competing"]) == (0, 1)
    assert found["new accuracy, all competing"] == 0.5


def test_stand_ins_have_their_classs_mean_spread_and_main_direction():
    torch.manual_seed(0)
    maps = 3 + torch.randn(200, 1, 1, 1, 1) * torch.ones(2, 4, 3, 3) + 0.3 * torch.randn(200, 2, 4, 3, 3)
    drawn = Gaussian.fit(maps).draw(np.random.default_rng(0), 2000).float()
    torch.testing.assert_close(drawn.mean(0), maps.mean(0), atol=0.1, rtol=0)
    torch.testing.assert_close(drawn.std(0), maps.std(0), atol=0.1, rtol=0)
    assert drawn.flatten(1).T.corrcoef()[0, -1].item() == pytest.approx(0.92, abs=0.03)
