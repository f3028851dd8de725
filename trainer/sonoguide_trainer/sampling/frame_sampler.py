"""Draws labelled frames from real stills, recordings, slices of volumes and images that show no plane."""

from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np
from numpy.random import Generator

from sonoguide.anatomy import ANATOMIES, UNKNOWN
from sonoguide_trainer.augment.distractors import distractor
from sonoguide_trainer.augment.look_alikes import LOOK_ALIKES
from sonoguide_trainer.augment.other_bones import real_bone, spine, two_bones
from sonoguide_trainer.augment.other_modes import OTHER_MODES, plain_screen
from sonoguide_trainer.augment.other_sections import kidneys
from sonoguide_trainer.augment.painting import Image
from sonoguide_trainer.augment.panels import amid_panels
from sonoguide_trainer.augment.scanner_styles import ScannerStyle
from sonoguide_trainer.augment.still_cache import StillCache
from sonoguide_trainer.augment.warps import Warp
from sonoguide_trainer.datasets.recordings import Recording
from sonoguide_trainer.datasets.still_sets import NOT_FETAL
from sonoguide_trainer.datasets.stills import Still
from sonoguide_trainer.labels import LANDMARKS, TARGETS, layers_of
from sonoguide_trainer.recipe import Mix
from sonoguide_trainer.recipe.sampling import FrameSampling
from sonoguide_trainer.sampling.example import NO_TARGET, Example, Origin, one_of
from sonoguide_trainer.sampling.slice_examples import ON_PLANE_DEG, slice_example
from sonoguide_trainer.sampling.still_examples import StillExamples
from sonoguide_trainer.simulator.scene import Scene
from sonoguide_trainer.simulator.volumes import Volume

# By their names in the recipe.
PAINTERS = LOOK_ALIKES | OTHER_MODES | {paint.__name__: paint for paint in (real_bone, two_bones, spine, kidneys)}

_SMALL_OUTLINE = 0.13  # the share of the frame under which a head is taken to be of the first trimester


class FrameSampler:
    """Draws augmented examples from one group of patients and volumes, at the recipe's odds."""

    def __init__(
        self,
        still_cache: StillCache,
        volumes: Sequence[Volume],
        recordings: Sequence[Recording],
        mix: Mix,
        sampling: FrameSampling,
    ) -> None:
        self.still_cache = still_cache
        self.volumes = list(volumes)
        self.recordings = list(recordings)
        self.sampling = sampling
        self._mix_bounds = np.cumsum([mix.distractors, mix.stills, mix.volumes])
        self._real = [volume for volume in volumes if volume.real]
        self._phantoms = [volume for volume in volumes if not volume.real]
        guided = {volume.target for volume in self._real} | {recording.target for recording in recordings}
        self._stills = StillExamples(still_cache, guided, sampling)
        self._erasable = [
            still
            for still in still_cache.outlined
            if still.anatomy and still_cache.shows_every_landmark(still) and len(layers_of(still.anatomy)) > 1
        ]
        kinds = [(still.source, still.planes, still.is_unknown and still.group) for still in still_cache.stills]
        weights = [_weight(still, sampling) for still in still_cache.stills]
        self._still_chances = _chances(kinds, sampling.plane_balance, weights)
        self._masked = self.masked_stills(fully_labelled=False)
        weights = [sampling.rare_head_weight if self._is_rare(still) else 1 for still in self._masked]
        self._masked_chances = _chances([still.anatomy for still in self._masked], sampling.anatomy_balance, weights)

    def masked_stills(self, *, fully_labelled: bool) -> list[Still]:
        """Returns the stills that have masks or, with `fully_labelled`, only those with every landmark labelled."""
        masked = (still for still in self.still_cache.stills if still.has_masks)
        return [still for still in masked if self.still_cache.is_fully_labelled(still) or not fully_labelled]

    def draw(self, rng: Generator) -> Example:
        """Draws an example from any source."""
        sampling = self.sampling
        if self.recordings and rng.random() < sampling.from_recording:
            return self._from_recording(self.recordings[rng.integers(len(self.recordings))], rng)
        if sampling.plain_screen and self.still_cache.stills and rng.random() < sampling.plain_screen:
            return self._plain_screen(rng)
        kind = rng.random()
        if kind < self._mix_bounds[0]:
            example = self.distractor(rng)
        elif kind < self._mix_bounds[1] and self._erasable and rng.random() < sampling.erased_landmarks:
            example = self._stills.without_landmarks(self._erasable[rng.integers(len(self._erasable))], rng)
        elif kind < self._mix_bounds[1]:
            example = self.from_any_still(rng)
        else:
            pool = self._real if kind < self._mix_bounds[2] and self._real else self._phantoms
            scene = Scene(pool[rng.integers(len(pool))], self.volumes, self.still_cache, rng)
            example = slice_example(scene, sampling, rng)
        # Distractors get faults too, or a fault would be a sign of a plane.
        if rng.random() < (sampling.fault_on_real if kind < self._mix_bounds[1] else sampling.fault_on_simulated):
            example.add_fault(sampling, rng)
        if example.upside_down == 0 and rng.random() < sampling.upside_down:
            example.flip_vertically()
        return example

    def from_still(self, still: Still, rng: Generator) -> Example:
        """Returns an augmented example of this still."""
        return self._stills.make(still, rng)

    def from_any_still(self, rng: Generator) -> Example:
        """Draws an example from a real still."""
        return self._stills.make(
            self.still_cache.stills[rng.choice(len(self._still_chances), p=self._still_chances)], rng
        )

    def from_masked_still(self, rng: Generator) -> Example:
        """Draws an example from a real still that has masks."""
        return self._stills.make(self._masked[rng.choice(len(self._masked), p=self._masked_chances)], rng)

    def near_a_plane(self, rng: Generator) -> Example:
        """Draws a slice of any volume, within a few degrees of its plane."""
        scene = Scene(self.volumes[rng.integers(len(self.volumes))], self.volumes, self.still_cache, rng)
        near = self.sampling.model_copy(update={"slice_far_from_plane": 0, "slice_near_plane": 1})
        return slice_example(scene, near, rng)

    def distractor(self, rng: Generator) -> Example:
        """Draws an image that shows no plane: a look-alike made of real echoes, or a generated pattern."""
        size = self.still_cache.size
        kind = None
        if self.still_cache.outlined and rng.random() < self.sampling.look_alike:
            kind = self.sampling.look_alike_odds.choose(rng)
            style = ScannerStyle.draw(rng, size, sector_chance=0 if kind in OTHER_MODES else 0.35, max_speckle=0.22)
            image = PAINTERS[kind](self.still_cache, rng)
            frame = style.apply(self._on_screen(image, rng) if kind in OTHER_MODES else image, rng)
        else:
            frame = distractor(rng, size)
        example = Example.unlabelled(frame)
        example.planes = one_of(UNKNOWN)
        example.target = NO_TARGET
        example.masks[:] = 0
        if kind == kidneys.__name__:  # it has the belly's outline, and is only the wrong section
            example.masks[LANDMARKS.index("abdomen")] = np.nan
        example.faults[:] = np.nan
        example.other_mode = float(kind in OTHER_MODES) if kind else np.nan  # a pattern may be like a trace
        return example

    def _plain_screen(self, rng: Generator) -> Example:
        """Draws a whole screen, of which all that is known is that it shows no other mode."""
        style = ScannerStyle.draw(rng, self.still_cache.size, sector_chance=0, max_speckle=0.22)
        example = Example.unlabelled(style.apply(self._on_screen(plain_screen(self.still_cache, rng), rng), rng))
        example.faults[:] = np.nan
        return example

    def _on_screen(self, image: Image, rng: Generator) -> Image:
        return amid_panels(image, rng) if self.sampling.panels and rng.random() < self.sampling.panels else image

    def _from_recording(self, recording: Recording, rng: Generator) -> Example:
        size = self.still_cache.size
        step = rng.integers(len(recording.frames))
        image = Warp.draw(rng, size, strength=0.5).apply(recording.frames[step])
        example = Example.unlabelled(ScannerStyle.draw(rng, size, sector_chance=0, max_speckle=0.2).apply(image, rng))
        example.origin = Origin.REAL
        example.target = TARGETS.index(recording.target)
        example.distance_deg = recording.distances_deg[step]
        example.upside_down = 0
        if example.distance_deg < ON_PLANE_DEG:
            example.planes = one_of(ANATOMIES[recording.target].standard_plane.label)
        return example

    def _is_rare(self, still: Still) -> bool:
        """Returns whether it is one of the few heads that have all their masks, or are of the first trimester."""
        cache = self.still_cache
        return still.mask_path is not None and (
            cache.is_fully_labelled(still) or cache.outline_share(still) < _SMALL_OUTLINE
        )


def _weight(still: Still, sampling: FrameSampling) -> float:
    if UNKNOWN not in still.planes:
        return sampling.bone_weight if still.anatomy and ANATOMIES[still.anatomy].outline.shape == "shaft" else 1
    return sampling.unknown_weight * (1 if still.source == NOT_FETAL else sampling.other_view_weight)


def _chances(kinds: Sequence[Hashable], balance: float, weights: Sequence[float]) -> np.ndarray:
    """Returns each still's chance of being drawn. With a `balance` above 0, a rare kind gets more than its share."""
    counts = Counter(kinds)
    odds = [counts[kind] ** -balance * weight for kind, weight in zip(kinds, weights, strict=True)]
    return np.divide(odds, sum(odds))
