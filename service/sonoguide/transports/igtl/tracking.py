"""Finds each image's pose and scale among a source's devices, by the names that PLUS gives them.

A TRANSFORM `AToB` maps frame A to frame B, and so does the matrix in an IMAGE `A_B`. `Image` is in pixels. `Probe` is
the marker on the probe, whose axes say nothing of the beam without a calibration or a mounting.
"""

import re
from collections import deque
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from sonoguide.arrays import Floats
from sonoguide.imaging.geometry import mm_from_microns
from sonoguide.step.timeline import BREAK_US
from sonoguide.transports.igtl import geometry
from sonoguide.transports.igtl.geometry import Pose, Spacing
from sonoguide.transports.igtl.incoming import MAX_DEVICES, NAME_LENGTH, Image, Transform

NO_POSE = "No pose of the probe has come, so there is no advice. If a TRANSFORM holds it, name that with `pose`."
LOST = "The tracker does not see the probe, so there is no advice."
UNKNOWN_AXES = (
    "The pose is not calibrated to the image, so there is no advice. Send ImageToReference or ImageToProbe with the "
    "scale in it, or give `pose` and `mounting`."
)

_IMAGE_POSE = re.compile("ImageTo(?!Probe|Transducer)")
_MARKER_POSE = re.compile("ProbeTo(?!Image|Transducer)")
_MAX_POSE_GAP_US = 100_000  # between an image and its pose
_STUCK_US = 500_000  # a tracker that sees a hand never repeats itself for so long
_MAX_SAMPLES = 512
_CALIBRATION_ERROR = 0.05  # between a calibrated pixel size and the one that a Clarius states


@dataclass(frozen=True)
class Rig:
    """What the user says about the source's devices, probe and images."""

    image: str | None = None
    pose: str | None = None
    mounting: Rotation | None = None
    pixel_size_mm: float | None = None
    upside_down: bool = False


class Placement(NamedTuple):
    """An image's scale and the probe's pose at its time, as far as they are known."""

    device: str  # whose pose is followed; each may have a world frame of its own
    spacing: Spacing | None
    pose: Pose | None = None
    why_no_pose: str | None = None


class _Sample(NamedTuple):
    transform: Transform
    is_stuck: bool


class _History:
    """One device's latest matrices."""

    def __init__(self, first: Transform) -> None:
        self.has_moved = False
        self._changed = first
        self._samples = deque([_Sample(first, False)], _MAX_SAMPLES)

    def add(self, transform: Transform) -> None:
        if not np.array_equal(transform.matrix, self._changed.matrix):
            self._changed = transform
            self.has_moved = True
        self._samples.append(_Sample(transform, abs(transform.time_us - self._changed.time_us) > _STUCK_US))

    def has_reached(self, image: Image) -> bool:
        """Returns whether a matrix has come that is no older than the image."""
        return self._delays_us(image)[-1] >= 0

    def nearest(self, image: Image) -> Floats:
        """Returns the matrix nearest to the image in time, however old it is. A calibration may be sent once."""
        return self._samples[self._nearest(image)[0]].transform.matrix

    def pose_at(self, image: Image) -> Floats | None:
        """Returns the valid pose at the image's time, if any. For a lost tool, PLUS sends nothing or identity."""
        index, gap_us = self._nearest(image)
        transform, is_stuck = self._samples[index]
        is_flagged = transform.metadata.get("TransformStatus", "OK") != "OK"
        if gap_us > _MAX_POSE_GAP_US or is_stuck or is_flagged or np.array_equal(transform.matrix, np.eye(4)):
            return None
        return transform.matrix if geometry.has_axes(transform.matrix) else None

    def _nearest(self, image: Image) -> tuple[int, int]:
        # A replay that has looped has each time twice, and the later sample is the one that is meant.
        gap_us, back = min((abs(delay), back) for back, delay in enumerate(reversed(self._delays_us(image))))
        return -1 - back, gap_us

    def _delays_us(self, image: Image) -> list[int]:
        """Returns how long after the image each sample is: by timestamp on a shared clock, or else by arrival."""
        by_time = [each.transform.time_us - image.time_us for each in self._samples]
        by_arrival = [each.transform.arrival_us - image.arrival_us for each in self._samples]
        beside = np.abs(by_arrival).argmin()
        return by_time if abs(by_time[beside] - by_arrival[beside]) < BREAK_US else by_arrival


class Tracking:
    """Follows a source's transforms, and matches them to its images."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._named = rig.pose and rig.pose[:NAME_LENGTH]
        self._devices: dict[str, _History] = {}
        self._embedded: tuple[str, _History] | None = None

    def add(self, transform: Transform) -> None:
        """Keeps a transform if it may hold the probe's pose or calibration."""
        name = transform.name
        if name in self._devices:
            self._devices[name].add(transform)
        elif (name == self._named or name.startswith(("ImageTo", "ProbeTo"))) and len(self._devices) < MAX_DEVICES:
            self._devices[name] = _History(transform)

    def is_ready_for(self, image: Image) -> bool:
        """Returns whether the image's TRANSFORM has come. The first image waits to see whether there is any."""
        awaited = self._devices.get(self._followed(image) or self._first(_MARKER_POSE) or "")
        return self._embedded is not None if awaited is None else awaited.has_reached(image)

    def place(self, image: Image) -> Placement:
        """Returns the probe's pose and the image's scale at the image's time, as far as they are known."""
        placement = self._place_by_matrices(image)
        if (mm := mm_from_microns(image.metadata.get("micronsPerPixel"))) is None:
            return placement
        agrees = np.allclose(placement.spacing or mm, mm, rtol=_CALIBRATION_ERROR, atol=0)
        return placement._replace(spacing=(mm, mm) if agrees else None)

    def _place_by_matrices(self, image: Image) -> Placement:
        embedded = self._with_embedded(image)
        device = self._followed(image)
        if device is None:
            return self._by_its_own_matrix(image, embedded)
        matrix = self._devices[device].pose_at(image) if device in self._devices else None
        if device.startswith("ImageTo"):
            calibration = to_world = None if matrix is None else _from_pixels(matrix, image)
        else:
            calibration = self._calibration(device, image)
            to_world = None if matrix is None or calibration is None else matrix @ calibration
        placement = Placement(device, geometry.agreed_spacing(calibration, image.matrix))
        if matrix is None:
            return placement._replace(why_no_pose=LOST if device in self._devices else NO_POSE)
        return self._with_pose(placement, image, matrix, to_world)

    def _followed(self, image: Image) -> str | None:
        """Returns the name of the TRANSFORM that holds the pose, or None if the image holds it."""
        if self._named:
            return None if self._named == image.name and self._named not in self._devices else self._named
        marker = self._first(_MARKER_POSE)
        if self._rig.mounting is not None:
            return marker or "ProbeToReference"
        is_calibrated = marker is not None and self._calibration(marker, image) is not None
        return self._first(_IMAGE_POSE) or (marker if is_calibrated else None)

    def _first(self, pattern: re.Pattern[str]) -> str | None:
        return next(filter(pattern.match, self._devices), None)

    def _calibration(self, device: str, image: Image) -> Floats | None:
        """Returns the matrix from pixels to the frame whose pose the device gives."""
        frame = re.split("To(?=[A-Z])", device)[0]
        if (sent := self._devices.get(f"ImageTo{frame}"[:NAME_LENGTH])) is not None:
            return _from_pixels(sent.nearest(image), image)
        return image.matrix if image.name.endswith(f"_{frame}") and geometry.spacing_of(image.matrix) else None

    def _with_embedded(self, image: Image) -> _History:
        without_pixels = replace(image, values=np.empty(0))
        if self._embedded is None or self._embedded[0] != image.name:
            self._embedded = image.name, _History(without_pixels)
        else:
            self._embedded[1].add(without_pixels)
        return self._embedded[1]

    def _by_its_own_matrix(self, image: Image, embedded: _History) -> Placement:
        """Places an image by its own matrix. PLUS sends one even for a lost probe, so other signs are checked."""
        spacing = geometry.spacing_of(image.matrix)
        placement = Placement("", spacing)
        marker = self._first(_MARKER_POSE)
        matrix = embedded.pose_at(image)
        if not embedded.has_moved and (matrix is None or geometry.is_axis_aligned(matrix)):
            return placement._replace(why_no_pose=UNKNOWN_AXES if marker else NO_POSE)
        if matrix is None or _is_flagged(image) or (marker and self._devices[marker].pose_at(image) is None):
            return placement._replace(why_no_pose=LOST)
        return self._with_pose(placement, image, matrix, matrix if spacing else None)

    def _with_pose(self, placement: Placement, image: Image, matrix: Floats, to_world: Floats | None) -> Placement:
        rig = self._rig
        if rig.mounting is not None:
            probe = geometry.rotation_of(matrix) * rig.mounting
        elif to_world is not None and geometry.has_axes(to_world):
            probe = geometry.rotation_of(to_world) * geometry.probe_in_image(upside_down=rig.upside_down)
        else:
            return placement._replace(why_no_pose=UNKNOWN_AXES)
        height, width = image.values.shape[:2]
        face = [(width - 1) / 2, (height - 1) * rig.upside_down, 0, 1]
        pivot = matrix[:3, 3] if to_world is None else to_world[:3] @ face
        return placement._replace(pose=Pose(matrix, probe, pivot))


def _from_pixels(image_to: Floats, image: Image) -> Floats | None:
    """Returns `ImageTo…` with the scale in it. PLUS includes the scale, but Slicer may leave it to the image."""
    if geometry.spacing_of(image_to):
        return image_to
    if geometry.has_axes(image_to) and geometry.is_axis_aligned(image.matrix) and geometry.spacing_of(image.matrix):
        is_rigid = np.allclose(np.linalg.norm(image_to[:3, :3], axis=0), 1, atol=0.01)
        return image_to @ image.matrix if is_rigid else None
    return None


def _is_flagged(image: Image) -> bool:
    """Returns whether the image's metadata says that a tool between the image and the world was not seen."""
    tools = "ImageTo", "ProbeTo", f"{image.name.rpartition('_')[2]}To"
    return any(
        key.startswith(tools) and key.endswith("TransformStatus") and status != "OK"
        for key, status in image.metadata.items()
    )
