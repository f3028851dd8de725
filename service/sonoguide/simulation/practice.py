"""Practice mode: a person steers a virtual probe on the phantom, and gets the service's advice."""

from typing import Annotated

import numpy as np
from pydantic import Field

from sonoguide.anatomy import ANATOMIES, Target
from sonoguide.errors import InvalidInput
from sonoguide.imaging import frames
from sonoguide.messages import Fault, Message, Preview, Problem, Setup, Step
from sonoguide.sensors import rotations
from sonoguide.simulation.phantom import FRAME_SIZE, render
from sonoguide.simulation.virtual_probe import VirtualProbe
from sonoguide.step.observations import LazyFrame, Observation
from sonoguide.step.pipeline import Pipeline
from sonoguide.step.state import ScanState
from sonoguide.timing import STEP_US, STEPS_PER_SECOND

Degrees = Annotated[float, Field(ge=-10, le=10)]

# The virtual probe only turns. Its gel, gain, focus and depth are always right, so a fault that asks for one of those
# comes from a probe that is off the anatomy, and is not shown. A rock does the work of a slide.
_CURED_BY_A_ROCK: dict[Fault, str] = {
    "too_far_left": "The {target} lies to the {side}. Rock {side} to centre it.",
    "too_far_right": "The {target} lies to the {side}. Rock {side} to centre it.",
    "cut_off": "Part of the {target} is outside the image. Rock {side} to centre it.",
    "oblique": "The {target} slopes. Rock {side} until it lies level.",
}
_DOUBTFUL = "This may be another view. Follow the cue to the standard plane."
_CENTRED_DEG = 10  # within this, a rock would cure nothing
_FAR_DEG = 45  # from the plane; beyond this, the models only guess
_LOST_STEPS = 3 * STEPS_PER_SECOND // 2


class Turn(Message):
    """How the person turned the probe since the last step."""

    tilt: Degrees = 0
    rock: Degrees = 0
    twist: Degrees = 0
    imu: bool = True
    back: bool = False
    """Before the turn, the probe goes back to where it started, and the scan starts over."""


class PracticeReply(Message):
    """The answer to one turn."""

    step: Step | None = None
    preview: Preview | None = None
    true_distance_deg: float | None = None
    remedies: list[str] = Field(default_factory=list)
    """What is wrong with the frame, each with what the virtual probe can do about it."""
    lost: str | None = None
    """Why the person should go `back`, once they have been astray for a while."""
    error: Problem | None = None


class Practice:
    """One person's practice scan. Its state lasts as long as this object."""

    def __init__(self, target: Target, seed: int | None) -> None:
        self._target = target
        self._rng = np.random.default_rng(seed)
        self._probe = VirtualProbe(self._rng)
        self._state: ScanState | None = None
        self._steps_astray = 0

    def step(self, pipeline: Pipeline, turn: Turn) -> PracticeReply:
        """Turns the probe, renders what it sees, and runs a step on that frame."""
        if self._target not in pipeline.manifest.contract.targets:
            raise InvalidInput("bad_request", f"This release's models cannot guide to the {self._target}.")
        if turn.back:
            self._probe.go_back()
            self._state, self._steps_astray = None, 0
        state = self._state or pipeline.new_scan(self._target, Setup())
        self._probe.turn(rotations.from_degrees([turn.tilt, turn.rock, turn.twist]))
        pixels = render(self._target, self._probe.seen_as, self._rng)
        time_us = round((state.sequence + 1) * STEP_US)
        imu = [(time_us, *self._probe.orientation)] if turn.imu else []
        step, self._state, *_ = pipeline.step(
            state, Observation(state.sequence + 1, LazyFrame(time_us, pixels.view), imu, live=True)
        )
        preview = Preview(jpeg=frames.encode_jpeg(pixels), frame=FRAME_SIZE, window=(0, 0, *FRAME_SIZE))
        remedies, astray = coach(step, self._target, self._probe.bearing_deg)
        if astray is None and self._probe.distance_deg > _FAR_DEG:
            astray = "The probe is far from the plane."
        self._steps_astray = self._steps_astray + 1 if astray else 0
        return PracticeReply(
            step=step,
            preview=preview,
            true_distance_deg=self._probe.distance_deg,
            remedies=remedies,
            lost=astray if self._steps_astray >= _LOST_STEPS else None,
        )


def coach(step: Step, target: Target, bearing_deg: float) -> tuple[list[str], str | None]:
    """Returns the remedies that the virtual probe can follow, and the reason if this step leads nowhere."""
    assert step.skill and step.probe  # noqa: PT018
    anatomy, skill, cue = ANATOMIES[target], step.skill, step.probe.cue
    is_outlined = anatomy.outline.name not in skill.missing
    if not is_outlined and step.probe.status == "unfamiliar_imagery":
        return [], f"The {target} has gone from view."
    remedies = []
    fault = next((fault for fault in skill.faults if fault in _CURED_BY_A_ROCK), None)  # one rock cures them all
    if fault and abs(bearing_deg) > _CENTRED_DEG:
        remedies.append(_CURED_BY_A_ROCK[fault].format(target=target, side="left" if bearing_deg < 0 else "right"))
    if cue and cue.manoeuvre != "hold":
        names = [each.abbreviation or each.name for each in anatomy.landmarks if each.name in skill.missing]
        if names:
            remedies.append(f"Not seen: {', '.join(names)}. Follow the cue to the standard plane.")
        elif "doubtful" in skill.faults:
            remedies.append(_DOUBTFUL)
    return remedies, None if cue or remedies else "There is no advice from here."
