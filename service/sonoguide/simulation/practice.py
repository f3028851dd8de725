"""Practice mode: a person steers a virtual probe on the phantom, and gets the service's advice."""

from typing import Annotated

import numpy as np
from pydantic import Field

from sonoguide.anatomy import Target
from sonoguide.imaging import frames
from sonoguide.messages import Message, Preview, Problem, Setup, Step
from sonoguide.sensors import rotations
from sonoguide.simulation.phantom import FRAME_SIZE, render
from sonoguide.simulation.virtual_probe import VirtualProbe
from sonoguide.step.observations import LazyFrame, Observation
from sonoguide.step.pipeline import Pipeline
from sonoguide.step.state import ScanState
from sonoguide.timing import STEP_US

Degrees = Annotated[float, Field(ge=-10, le=10)]


class Turn(Message):
    """How the person turned the probe since the last step."""

    tilt: Degrees = 0
    rock: Degrees = 0
    twist: Degrees = 0
    imu: bool = True


class PracticeReply(Message):
    """The answer to one turn."""

    step: Step | None = None
    preview: Preview | None = None
    true_distance_deg: float | None = None
    error: Problem | None = None


class Practice:
    """One person's practice scan. Its state lasts as long as this object."""

    def __init__(self, target: Target, seed: int | None) -> None:
        self._target = target
        self._rng = np.random.default_rng(seed)
        self._probe = VirtualProbe(self._rng)
        self._state: ScanState | None = None

    def step(self, pipeline: Pipeline, turn: Turn) -> PracticeReply:
        """Turns the probe, renders what it sees, and runs a step on that frame."""
        state = self._state or pipeline.new_scan(self._target, Setup())
        self._probe.turn(rotations.from_degrees([turn.tilt, turn.rock, turn.twist]))
        pixels = render(self._target, self._probe.seen_as, self._rng)
        time_us = round((state.sequence + 1) * STEP_US)
        imu = [(time_us, *self._probe.orientation)] if turn.imu else []
        step, self._state, *_ = pipeline.step(
            state, Observation(state.sequence + 1, LazyFrame(time_us, pixels.view), imu, live=True)
        )
        preview = Preview(jpeg=frames.encode_jpeg(pixels), frame=FRAME_SIZE, window=(0, 0, *FRAME_SIZE))
        return PracticeReply(step=step, preview=preview, true_distance_deg=self._probe.distance_deg)
