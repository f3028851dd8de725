"""Prepares a packet for the models: advances the clock, decodes the frame and crops it. Training uses it too."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from sonoguide.anatomy import DEFAULT_TARGET
from sonoguide.arrays import Floats, Pixels
from sonoguide.imaging.crops import Crop, CroppedFrame
from sonoguide.imaging.frames import Size
from sonoguide.imaging.screen import find_crop
from sonoguide.messages import Include, Setup
from sonoguide.sensors.gaze_maps import gaze_map
from sonoguide.sensors.readings import SensorReadings
from sonoguide.step.observations import LazyFrame, Observation, probe_orientation
from sonoguide.step.state import ScanState
from sonoguide.step.timeline import ClockUpdate, advance, on_image
from sonoguide.timing import STEPS_PER_SECOND

_SAME_CROP = 0.75  # the overlap at which a crop is kept, since one that followed every echo would look like motion


class PendingStep(NamedTuple):
    """A frame that has been chosen as a step, and is not decoded yet."""

    state: ScanState
    picture: LazyFrame
    readings: SensorReadings
    include: Include
    live: bool


class PreparedStep(NamedTuple):
    """A step as the models see it."""

    state: ScanState
    time_us: int
    cropped: CroppedFrame
    frame: Pixels  # at the model's size
    readings: SensorReadings  # the probe's own orientation, and gaze in fractions of the crop
    frozen: bool
    include: Include
    live: bool

    def gaze_map(self, size: Size) -> Floats:
        """Returns a map of where the eye was during the step."""
        positions = self.cropped.crop.from_fractions(np.reshape(self.readings.gaze_samples, (-1, 3))[:, 1:])
        return gaze_map(positions[(abs(positions) <= 0.5).all(axis=1)], size)


def receive(state: ScanState, observation: Observation, owner: str) -> ScanState | PendingStep:
    """Advances the scan's clock. Returns a pending step or, for a packet between steps, only the next state."""
    picture = observation.picture
    time_us = None if picture is None else picture.time_us
    dropped = picture is not None and picture.dropped
    update = advance(state.timeline, time_us, observation.imu, observation.gaze, dropped=dropped, live=observation.live)
    state = _updated_state(state, update, observation, owner)
    if picture is None or update.readings is None:
        return state
    return PendingStep(state, picture, update.readings, observation.include, observation.live)


def prepare(pending: PendingStep, size: Size) -> PreparedStep:
    """Decodes the frame, finds the image in it, and converts the sensors' readings to that image."""
    pixels = pending.picture.decode()
    state, crop = _with_crop(pending.state, pixels)
    frame = crop.prepare(pixels, size)
    state = state.replace(stillness=state.stillness.update(frame))
    return PreparedStep(
        state,
        pending.picture.time_us,
        CroppedFrame(pixels, crop),
        frame,
        _in_crop(pending.readings, state.setup, crop),
        pending.picture.frozen or state.stillness.is_frozen,
        pending.include,
        pending.live,
    )


def prepared_steps(observations: Iterable[Observation], setup: Setup, size: Size) -> Iterator[PreparedStep]:
    """Yields the steps that a session would make of these packets, without running any model."""
    state = ScanState(target=DEFAULT_TARGET, setup=setup, owner="")
    for observation in observations:
        received = receive(state, observation, state.owner)
        if isinstance(received, PendingStep):
            step = prepare(received, size)
            yield step
            received = step.state.replace(reset=None)
        state = received


def crop_of(pixels: Pixels, setup: Setup) -> tuple[Crop, bool]:
    """Returns where the image is in one frame, and whether it was found."""
    return find_crop(pixels, setup.region.corners if setup.region else None, upside_down=setup.upside_down)


def _updated_state(state: ScanState, update: ClockUpdate, observation: Observation, owner: str) -> ScanState:
    """Returns the state without whatever this packet makes out of date."""
    if update.jump_undone and state.before_jump is not None:
        state = state.replace(track=state.before_jump[0], frame_scores=state.before_jump[1])
    if state.owner != owner:
        state = state.restarted("new_release").replace(owner=owner)
    if observation.target not in (None, state.target):
        state = state.restarted("new_target").replace(target=observation.target)
    if observation.setup is not None:
        state = _with_setup(state, observation.setup)
    before_jump = (
        (state.track, state.frame_scores) if update.jumped else update.timeline.before_jump and state.before_jump
    )
    if update.after_break:
        state = state.restarted("gap")
    return state.replace(sequence=observation.sequence, timeline=update.timeline, before_jump=before_jump)


def _with_setup(state: ScanState, setup: Setup) -> ScanState:
    """Applies a new setup. A scan goes on with a new region or scale, but a flip reverses every cue and restarts it."""
    old = state.setup
    if (setup.flipped, setup.upside_down, setup.mounting) != (old.flipped, old.upside_down, old.mounting):
        state = state.restarted("new_setup")
    if (setup.region, setup.upside_down) != (old.region, old.upside_down):
        state = state.replace(crop=None)
    return state.replace(setup=setup)


def _with_crop(state: ScanState, pixels: Pixels) -> tuple[ScanState, Crop]:
    """Looks for the image once a second, and at every step while it finds none."""
    crop = state.crop
    if crop is not None and crop.frame != pixels.shape[::-1]:
        state = state.restarted("new_size")
        crop = None
    if crop is not None and state.steps_until_crop_check:
        return state.replace(steps_until_crop_check=state.steps_until_crop_check - 1), crop
    latest, found = crop_of(pixels, state.setup)
    if crop is None or (found and latest.window.overlap(crop.window) < _SAME_CROP):
        crop = latest
    return state.replace(crop=crop, steps_until_crop_check=STEPS_PER_SECOND - 1 if found else 0), crop


def _in_crop(readings: SensorReadings, setup: Setup, crop: Crop) -> SensorReadings:
    """Converts the readings to the probe's axes and the crop. Gaze outside the crop counts as lost."""
    gaze = readings.gaze if readings.gaze is None or crop.is_whole else crop.from_fractions(readings.gaze) + 0.5
    return SensorReadings(
        None if readings.orientation is None else probe_orientation(readings.orientation, setup),
        gaze if gaze is not None and on_image(*gaze) else None,
        readings.gaze_samples,
    )
