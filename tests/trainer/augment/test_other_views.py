import numpy as np
import pytest

from sonoguide.imaging.frames import Size
from sonoguide_trainer.augment.look_alikes import collage
from sonoguide_trainer.augment.other_bones import real_bone, spine, two_bones
from sonoguide_trainer.augment.other_sections import kidneys
from sonoguide_trainer.augment.still_cache import StillCache
from sonoguide_trainer.augment.still_studies import shaft_of, trunk_of
from sonoguide_trainer.datasets.still_sets import read_stills

PAINTERS = (real_bone, two_bones, spine, kidneys)


@pytest.fixture(scope="module", params=[(Size(48, 32), False), (Size(160, 128), False), (Size(288, 208), True)])
def cache(request, toy_data):
    size, close_up = request.param
    stills = [still for still in read_stills(toy_data, outlines=[toy_data / "outlines.csv"]) if still.split == "train"]
    return StillCache(
        stills, size, locate=(lambda pixels: np.array([[0, 0], pixels.shape[::-1]])) if close_up else None
    )


@pytest.mark.parametrize("paint", PAINTERS)
def test_a_look_alike_is_an_image_that_depends_only_on_its_seed(cache, paint):
    for seed in range(12):
        image = paint(cache, np.random.default_rng(seed))
        assert (image.shape, image.dtype) == (cache.size[::-1], np.float32)
        assert np.isfinite(image).all()
        assert image.min() >= 0
        assert image.std() > 0.01
        assert np.array_equal(image, paint(cache, np.random.default_rng(seed)))


@pytest.mark.parametrize("paint", PAINTERS)
def test_a_collage_stands_in_only_when_nothing_is_outlined(cache, paint, monkeypatch):
    collages = []
    monkeypatch.setattr(f"{paint.__module__}.collage", lambda *given: collages.append(1) or collage(*given))
    rng = np.random.default_rng(0)
    bare = cache.subset([still for still in cache.stills if still.is_unknown])
    assert paint(bare, rng).shape == cache.size[::-1]
    assert len(collages) == 1
    for _ in range(12):
        paint(cache, rng)
    assert len(collages) < 13 if paint is real_bone else len(collages) == 1


def test_the_stomach_is_filled_with_tissue(cache):
    still = next(still for still in cache.outlined if still.anatomy == "abdomen")
    trunk = trunk_of(cache, still)
    stomach = trunk.stomach > 127
    assert cache.pixels(still)[stomach].mean() < 0.6 * 255 * trunk.brightness
    assert trunk.solid[stomach].mean() == pytest.approx(255 * trunk.brightness, rel=0.25)


def test_the_shaft_follows_its_outline(cache):
    shaft = shaft_of(cache, cache.thighs[0])
    assert shaft.left == pytest.approx(-shaft.right, abs=0.03)
    assert shaft.right > 0.22
    assert shaft.depth(0) == pytest.approx(0, abs=0.03)
