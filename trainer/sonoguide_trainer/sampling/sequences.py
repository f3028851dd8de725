"""Sequences of frames and masks at 6 Hz, simulated from a still or a volume, or read from a real clip."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from sonoguide.anatomy import ANATOMIES, Target
from sonoguide.arrays import Floats, Pixels
from sonoguide.imaging.frames import Size
from sonoguide.releases.manifest import SkillDefinition
from sonoguide.timing import STEPS_PER_SECOND
from sonoguide_trainer.augment.faults import ADDED_FAULTS, add_fault
from sonoguide_trainer.augment.painting import Image, size_of, to_floats
from sonoguide_trainer.augment.scanner_styles import ScannerStyle
from sonoguide_trainer.augment.still_cache import Layers, StillCache
from sonoguide_trainer.augment.warps import Warp
from sonoguide_trainer.datasets.cvat import AnnotatedClip
from sonoguide_trainer.datasets.stills import Still
from sonoguide_trainer.labels import TARGETS
from sonoguide_trainer.recipe.sampling import SequenceSampling
from sonoguide_trainer.sampling.frame_sampler import FrameSampler
from sonoguide_trainer.sampling.slice_examples import masks_of_slice
from sonoguide_trainer.simulator.placement import Placement, off_plane
from sonoguide_trainer.simulator.scene import Scene

STEPS = 5 * STEPS_PER_SECOND

_Warped = Callable[[Warp], tuple[Image, Layers]]  # gives a still's image and masks under a warp


@dataclass(frozen=True)
class FrameSequence:
    """A sequence whose steps `at` renders on request. The mask of an unlabelled landmark is NaN."""

    at: Callable[[int], tuple[Pixels, Floats]]
    length: int
    chosen: int  # the step that a sonographer kept, or would keep
    plane: str  # the plane that it is judged as
    label: float = np.nan

    def window(self, definition: SkillDefinition, rng: Generator) -> tuple[Pixels, Floats]:
        """Returns the frames and masks of a random window."""
        start = rng.integers(max(self.length - definition.span_steps, 0) + 1)
        steps = np.minimum(start + definition.stride_steps * np.arange(definition.window_steps), self.length - 1)
        return self.stacked(steps.tolist())

    def stacked(self, steps: Sequence[int]) -> tuple[Pixels, Floats]:
        """Returns the frames and masks of these steps."""
        pictures, masks = zip(*map(self.at, steps), strict=True)
        return np.stack(pictures), np.stack(masks)


def from_still(still_cache: StillCache, still: Still, rng: Generator, other: Still | None = None) -> FrameSequence:
    """Simulates a probe that drifts over a still.

    Away from one good moment the frames have faults, and may show the `other` still.
    """
    elsewhere = partial(still_cache.warped, other) if other else None
    return _drifting(partial(still_cache.warped, still), elsewhere, still_cache.size, still.anatomy, rng)


def from_annotated_still(clip: AnnotatedClip, rng: Generator) -> FrameSequence:
    """Simulates a probe that drifts over a clip of one frame, as `from_still` does."""

    def warped(warp: Warp) -> tuple[Image, Layers]:
        masks = np.stack([warp.apply(mask) for mask in clip.masks[0]])
        masks[~np.array(clip.labelled)] = np.nan
        return warp.apply(clip.frames[0]), masks

    return replace(_drifting(warped, None, size_of(clip.frames), clip.anatomy, rng), label=clip.label)


def _drifting(
    still: _Warped, other: _Warped | None, size: Size, anatomy: Target | None, rng: Generator
) -> FrameSequence:
    chosen = int(rng.integers(STEPS))
    seed = int(rng.integers(2**62))
    steady = Warp.draw(rng, size, strength=0.4)
    drift = rng.normal(0, 0.06, 2)
    style = ScannerStyle.draw(rng, size, sector_chance=0, max_speckle=0.1)
    faults_by_side = [rng.choice(ADDED_FAULTS, rng.integers(1, 3), replace=False).tolist() for _ in range(2)]
    worst = rng.uniform(0.6, 1, 2)
    ramp = rng.uniform(6, 14)

    def at(step: int) -> tuple[Pixels, Floats]:
        side = int(step > chosen)
        away = min(max(abs(step - chosen) - 2, 0) / ramp, 1)
        shift = (drift * (step - chosen) / STEPS_PER_SECOND / 2).astype(np.float32)
        shown = other if other is not None and away == 1 else still
        image, layers = shown(steady.moved(shift))
        for fault in faults_by_side[side] if away else []:
            image = add_fault(image, fault, away * worst[side], np.random.default_rng([seed, side]))
        return style.apply(image, np.random.default_rng([seed, 2, step])), layers

    return FrameSequence(at, STEPS, chosen, _standard_plane(anatomy))


def from_volume(scene: Scene, rng: Generator) -> FrameSequence:
    """Simulates a straight sweep through a volume's plane."""
    on_plane = Placement.on_plane(rng, scene.depth)
    chosen = int(rng.integers(STEPS))
    seed = int(rng.integers(2**62))
    per_step = off_plane(rng, 25).as_rotvec() / max(chosen, STEPS - chosen)

    def at(step: int) -> tuple[Pixels, Floats]:
        placement = on_plane.turned(Rotation.from_rotvec(per_step * (step - chosen)))
        cut = scene.render(placement, np.random.default_rng([seed, step]))
        return cut.pixels, masks_of_slice(scene, placement, cut)

    return FrameSequence(at, STEPS, chosen, _standard_plane(scene.volume.target))


def from_clip(clip: AnnotatedClip) -> FrameSequence:
    """Returns an annotated clip as a sequence."""

    def at(step: int) -> tuple[Pixels, Floats]:
        masks = to_floats(clip.masks[step])
        masks[~np.array(clip.labelled)] = np.nan
        return clip.frames[step], masks

    return FrameSequence(at, len(clip.frames), clip.chosen, _standard_plane(clip.anatomy), clip.label)


class SequenceSampler:
    """Draws sequences from one group of patients.

    Skill is judged on all of a plane's landmarks, so the skill predictor's sampler is `fully_labelled`.
    """

    def __init__(
        self,
        examples: FrameSampler | None,
        clips: Sequence[AnnotatedClip],
        sampling: SequenceSampling,
        anatomies: Collection[Target] = TARGETS,
        *,
        fully_labelled: bool,
    ) -> None:
        self._examples = examples
        self._sampling = sampling
        self._clips = [
            clip for clip in clips if clip.anatomy in anatomies and (clip.is_fully_labelled or not fully_labelled)
        ]
        masked = [] if examples is None else examples.masked_stills(fully_labelled=fully_labelled)
        self._stills = [still for still in masked if still.anatomy in anatomies]
        whole = [] if examples is None else examples.masked_stills(fully_labelled=True)
        self._elsewhere = {name: [still for still in whole if still.anatomy != name] for name in anatomies}
        self._volumes = [volume for volume in (examples.volumes if examples else []) if volume.target in anatomies]

    def draw(self, rng: Generator) -> FrameSequence:
        """Draws a sequence from a clip, a volume or a still."""
        examples = self._examples
        if examples is None or (self._clips and rng.random() < self._sampling.from_clip):
            clip = self._clips[rng.integers(len(self._clips))]
            return from_clip(clip) if len(clip.frames) > 1 else from_annotated_still(clip, rng)
        if not self._stills or (self._volumes and rng.random() < self._sampling.from_volume):
            volume = self._volumes[rng.integers(len(self._volumes))]
            return from_volume(Scene(volume, examples.volumes, examples.still_cache, rng), rng)
        still = self._stills[rng.integers(len(self._stills))]
        others = self._elsewhere[str(still.anatomy)]
        other = others[rng.integers(len(others))] if others and rng.random() < self._sampling.other_anatomy else None
        return from_still(examples.still_cache, still, rng, other)


def _standard_plane(anatomy: Target | None) -> str:
    assert anatomy is not None
    return ANATOMIES[anatomy].standard_plane.label
