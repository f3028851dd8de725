import numpy as np
import pytest

from sonoguide.imaging.frames import Size
from sonoguide_trainer.augment.other_modes import OTHER_MODES
from sonoguide_trainer.augment.still_cache import StillCache
from sonoguide_trainer.datasets.still_sets import read_stills


@pytest.mark.parametrize("size", [Size(48, 32), Size(160, 128), Size(288, 208)])
@pytest.mark.parametrize("paint", OTHER_MODES.values())
def test_a_mode_is_painted_repeatably_and_with_variety(toy_data, paint, size):
    cache = StillCache(read_stills(toy_data)[:4], size)

    images, again = (np.array([paint(cache, np.random.default_rng(seed)) for seed in range(30)]) for _ in range(2))

    assert images.shape == (30, size.height, size.width)
    assert images.dtype == np.float32
    assert 0 <= images.min() < images.max() <= 1
    assert np.array_equal(images, again)
    assert images.std(axis=(1, 2)).min() > 0.01  # none is blank
    likeness = np.corrcoef(images.reshape(30, -1))[np.triu_indices(30, 1)]
    assert np.median(likeness) < 0.6
