"""Makes examples by slicing 3D volumes, so that their pose is known."""

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from sonoguide.anatomy import ANATOMIES, UNKNOWN
from sonoguide.sensors import rotations
from sonoguide_trainer.augment.still_cache import Layers
from sonoguide_trainer.labels import FAULTS, LANDMARKS, TARGETS, layers_of
from sonoguide_trainer.recipe.sampling import FrameSampling
from sonoguide_trainer.sampling.example import NO_TARGET, Example, Origin, one_of
from sonoguide_trainer.simulator.placement import Placement, off_plane
from sonoguide_trainer.simulator.scene import Scene, Slice, ellipsoid_distance
from sonoguide_trainer.simulator.volumes import Volume

ON_PLANE_DEG = 4

_OFF_PLANE_DEG = 12
_CLEARLY_ABOVE_DEG = -4
_MAX_DEG = 34
_LOST_DEG = 50
_NEAR_ANOTHER_PLANE_DEG = 10


def slice_example(scene: Scene, sampling: FrameSampling, rng: Generator) -> Example:
    """Returns a random slice. Most are near the plane, and some are sagittal, coronal or other cuts."""
    volume = scene.volume
    placement = Placement.on_plane(rng, scene.depth)
    if lost := rng.random() < sampling.slice_far_from_plane:
        placement = _lost(placement, rng)
    else:
        degrees = abs(rng.normal(0, 4)) if rng.random() < sampling.slice_near_plane else rng.uniform(0, _MAX_DEG)
        placement = placement.slid(rng.normal(0, (0.06, 0.08, 0))).turned(off_plane(rng, degrees))
    cut = scene.render(placement, rng)
    example = Example.unlabelled(cut.pixels)
    example.origin = Origin.VOLUME if volume.real else Origin.GENERATED
    example.faults[FAULTS.index("cut_off")] = np.nan
    if lost:
        example.planes = one_of(UNKNOWN)
        example.target = NO_TARGET
        example.masks[:] = 0
        example.masks[layers_of(volume.target)[0]] = np.nan
        return example

    example.target = TARGETS.index(volume.target)
    example.planes = one_of(*_planes(volume, placement))
    example.early = 0 if ANATOMIES[volume.target].has_midline else np.nan
    example.pose_deg[:] = placement.elevation_deg, placement.nod_deg
    example.facing[:] = placement.facing
    example.points[:] = scene.in_image(placement, np.vstack([np.zeros(3), scene.landmark_centres(placement)]))
    inside = scene.from_centre(cut.points) < 1
    example.coordinates[:, inside] = cut.points[inside, :2].T
    example.masks = masks_of_slice(scene, placement, cut)
    # A real volume's shadows show which way its beam ran. The phantom has only the sector to show it.
    if placement.axes[2, 2] > 0.7 if volume.real else scene.has_sector:
        example.upside_down = 0
    return example


def masks_of_slice(scene: Scene, placement: Placement, cut: Slice) -> Layers:
    """Returns a slice's model-labelled masks, which are ellipsoids around the volume's marks."""
    volume = scene.volume
    masks = np.zeros((len(LANDMARKS), *cut.pixels.shape), np.float32)
    if placement.elevation_deg > _CLEARLY_ABOVE_DEG:  # a landmark that is not marked in the volume lies lower
        masks[layers_of(volume.target)] = np.nan
    masks[layers_of(volume.target)[0]] = ellipsoid_distance(cut.points, volume.outline_radii) < 1
    for centre, part in zip(scene.landmark_centres(placement), volume.landmarks, strict=True):
        if part.landmark:
            masks[LANDMARKS.index(part.landmark)] = (
                ellipsoid_distance(cut.points - centre.astype(np.float32), part.radii) < 1
            )
    return masks


def _lost(placement: Placement, rng: Generator) -> Placement:
    if rng.random() < 0.5:
        quarter_turn = rotations.from_degrees(np.eye(3)[rng.choice([0, 2])] * rng.choice([-90, 90]))
        placement = placement.after_fetus_turns(quarter_turn).turned(off_plane(rng, rng.uniform(0, 15)))
    while placement.distance_deg < _LOST_DEG:
        placement = placement.after_fetus_turns(Rotation.random(rng=rng)).turned(off_plane(rng, 20))
    return placement


def _planes(volume: Volume, placement: Placement) -> list[str]:
    """Returns the labels that would not be wrong for this placement."""
    anatomy = ANATOMIES[volume.target]
    if volume.is_standard_cut(placement):
        return [anatomy.standard_plane.label]
    near = [
        plane.label
        for plane in anatomy.planes
        if np.hypot(placement.elevation_deg - plane.pose.elevation_deg, placement.nod_deg - plane.pose.nod_deg)
        < (_OFF_PLANE_DEG if plane is anatomy.standard_plane else _NEAR_ANOTHER_PLANE_DEG)
    ]
    return [*near, UNKNOWN]
