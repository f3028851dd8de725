"""Sequences of frames with their masks, at 6 Hz: built from a real still or a volume, or read from a real clip."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from sonoguide.release import SkillDefinition
from sonoguide.vocabulary import STEPS_PER_SECOND, Floats, Pixels
from sonoguide_trainer.data.cvat import AnnotatedClip
from sonoguide_trainer.data.faults import FAULTS, spoil
from sonoguide_trainer.data.looks import Look, to_floats
from sonoguide_trainer.data.stills import Still
from sonoguide_trainer.data.views import Framing, Gallery
from sonoguide_trainer.examples import Examples, masks_of_slice
from sonoguide_trainer.simulator.placement import Placement, off_plane
from sonoguide_trainer.simulator.scene import Scene

STEPS = 5 * STEPS_PER_SECOND


@dataclass(frozen=True)
class Scan:
    """`at` renders a step when it is asked for. Masks that are unlabelled are NaN."""

    at: Callable[[int], tuple[Pixels, Floats]]
    length: int
    chosen: int  # the step that a sonographer kept, or would keep
    label: float = np.nan

    def window(self, definition: SkillDefinition, rng: Generator) -> tuple[Pixels, Floats]:
        start = rng.integers(max(self.length - definition.span_steps, 0) + 1)
        steps = np.minimum(start + definition.stride_steps * np.arange(definition.window_steps), self.length - 1)
        return self.stacked(steps.tolist())

    def stacked(self, steps: Sequence[int]) -> tuple[Pixels, Floats]:
        pictures, masks = zip(*map(self.at, steps), strict=True)
        return np.stack(pictures), np.stack(masks)


def of_still(gallery: Gallery, still: Still, rng: Generator, other: Still | None = None) -> Scan:
    """The probe drifts over the still. Away from one good moment it has faults, and may stray to `other` anatomy."""
    size, chosen, seed = gallery.size, int(rng.integers(STEPS)), int(rng.integers(2**62))
    steady = Framing.draw(rng, size, strength=0.4)
    drift, look = rng.normal(0, 0.06, 2), Look.draw(rng, size, sector_chance=0, most_speckle=0.1)
    faults_by_side = [rng.choice(FAULTS, rng.integers(1, 3), replace=False).tolist() for _ in range(2)]
    worst, ramp = rng.uniform(0.6, 1, 2), rng.uniform(6, 14)

    def at(step: int) -> tuple[Pixels, Floats]:
        side, away = int(step > chosen), min(max(abs(step - chosen) - 2, 0) / ramp, 1)
        shift = (drift * (step - chosen) / STEPS_PER_SECOND / 2).astype(np.float32)
        shown = other if other is not None and away == 1 else still
        image, layers, masks = gallery.view(shown, Framing(steady.x + shift[0], steady.y + shift[1]))
        for fault in faults_by_side[side] if away else []:
            image = spoil(image, fault, away * worst[side], np.random.default_rng([seed, side]))
        layers[~np.array(masks.labelled)] = np.nan
        return look.apply(image, np.random.default_rng([seed, 2, step])), layers

    return Scan(at, STEPS, chosen)


def of_volume(scene: Scene, rng: Generator) -> Scan:
    """A straight sweep through the plane."""
    on_plane, chosen, seed = Placement.on_plane(rng, scene.depth), int(rng.integers(STEPS)), int(rng.integers(2**62))
    per_step = off_plane(rng, 25).as_rotvec() / max(chosen, STEPS - chosen)

    def at(step: int) -> tuple[Pixels, Floats]:
        placement = on_plane.turned(Rotation.from_rotvec(per_step * (step - chosen)))
        cut = scene.render(placement, np.random.default_rng([seed, step]))
        return cut.pixels, masks_of_slice(scene, placement, cut)

    return Scan(at, STEPS, chosen)


def of_clip(clip: AnnotatedClip) -> Scan:
    def at(step: int) -> tuple[Pixels, Floats]:
        masks = to_floats(clip.masks[step])
        masks[~np.array(clip.labelled)] = np.nan
        return clip.frames[step], masks

    return Scan(at, len(clip.frames), clip.chosen, clip.label)


class Scans:
    """One group of patients' sequences. Skill is defined on all three landmarks, so it takes `fully_labelled` ones."""

    def __init__(self, examples: Examples | None, clips: Sequence[AnnotatedClip], *, fully_labelled: bool) -> None:
        self._examples = examples
        self._clips = [clip for clip in clips if all(clip.labelled) or not fully_labelled]
        self._stills = [] if examples is None else examples.masked_stills(fully_labelled=fully_labelled)

    def draw(self, rng: Generator) -> Scan:
        examples = self._examples
        if examples is None or (self._clips and rng.random() < 0.5):
            return of_clip(self._clips[rng.integers(len(self._clips))])
        if not self._stills or rng.random() < 0.2:
            heads = [volume for volume in examples.volumes if volume.target == "head"]
            return of_volume(Scene(heads[rng.integers(len(heads))], heads, examples.gallery, rng), rng)
        headless = examples.gallery.headless
        other = headless[rng.integers(len(headless))] if headless and rng.random() < 0.3 else None
        return of_still(examples.gallery, self._stills[rng.integers(len(self._stills))], rng, other)
