"""Decides at each step whether advice may be given, and builds the probe's and the gaze's answers."""

import math
from typing import Final, NamedTuple

import numpy as np

from sonoguide.arrays import Floats
from sonoguide.guidance import policy
from sonoguide.guidance.belief import Belief, Evidence
from sonoguide.guidance.gaze import gaze_of
from sonoguide.guidance.guidenet import Prediction, gaze_input, rotations_of, turn_input
from sonoguide.imaging.crops import Crop
from sonoguide.messages import Cue, Direction, Gaze, Include, Probe
from sonoguide.records import StateRecord
from sonoguide.releases.manifest import Guidance
from sonoguide.sensors import quaternions
from sonoguide.sensors.readings import SensorReadings
from sonoguide.timing import STEPS_PER_SECOND


class Track(StateRecord, frozen=True):
    """What guidance remembers from one step to the next."""

    network: bytes = b""
    orientation: tuple[float, ...] | None = None  # at GuideNet's last step, as w, x, y, z
    steps_with_imu: int = 0
    steps_with_gaze: int = 0
    unfamiliar_steps: int = 0
    upside_down: float | None = None  # a running mean of the log odds
    belief: Belief = Belief()
    last_orientation: tuple[float, ...] | None = None  # at the belief's last step
    last_direction: Direction | None = None
    seen_steps: int = 0  # that showed the target, since it was last lost
    unseen_steps: int = 0


class GuidanceStep(NamedTuple):
    """One step of guidance: gives the network its inputs, then turns its prediction into advice."""

    settings: Guidance
    track: Track
    orientation: Floats | None
    turn: Floats | None
    gaze: Floats | None
    frozen: bool

    @classmethod
    def begin(cls, settings: Guidance, track: Track, readings: SensorReadings, *, frozen: bool) -> "GuidanceStep":
        """Finds the turn since the last step. After too large a one, the probe may face the other way."""
        orientation = readings.orientation
        turn = None
        if orientation is not None and track.orientation is not None and not frozen:
            turn = quaternions.turn_between(track.orientation, orientation)
            if turn[0] < math.cos(math.radians(settings.max_turn_deg) / 2):
                track = Track(belief=Belief(mirrored=track.belief.mirrored))
            if track.steps_with_imu == 0:
                turn = None  # it spans steps that the network has already seen
        return cls(settings, track, orientation, turn, readings.gaze, frozen)

    def inputs(self, target: Floats) -> dict[str, Floats]:
        """Returns GuideNet's inputs, except for the frame's features."""
        state = np.frombuffer(self.track.network or bytes(4 * self.settings.state_size), "<f4")
        return {"target": target, "turn": turn_input(self.turn), "gaze": gaze_input(self.gaze), "state": state}

    def update(self, upside_down: float) -> "GuidanceStep":
        """Averages in the log odds that this frame is upside down. One frame counts for little."""
        earlier = upside_down if self.track.upside_down is None else self.track.upside_down
        mean = earlier + self.settings.upside_down_rate * (upside_down - earlier)
        return self if self.frozen else self._replace(track=self.track.replace(upside_down=mean))

    @property
    def is_upside_down(self) -> bool:
        """Whether the recent frames seem to be upside down."""
        return (self.track.upside_down or 0) > self.settings.max_upside_down

    def finish(
        self, prediction: Prediction, evidence: Evidence, include: Include, crop: Crop, *, live: bool
    ) -> tuple[Probe, Gaze, Track]:
        """Returns the advice that may be given, and the track for the next step."""
        settings, track = self.settings, self.track
        doubt = settings.benefit_of_doubt * (bool(track.network) and not track.unfamiliar_steps)
        is_familiar = not self.is_upside_down and prediction.familiarity.item() > settings.min_familiarity - doubt
        cue = None
        if not self.frozen:
            track = self._advanced(prediction) if is_familiar else self._paused()
            cue, track = self._steered(track, evidence, is_familiar=is_familiar, live=live)
        # Where to look is learnt from stills, so a target that is on screen has gaze centres even with no pose.
        has_centres = is_familiar or (evidence.is_on_screen and not (self.is_upside_down or self.frozen))
        if self.frozen or not is_familiar:
            status: Final = "frozen" if self.frozen else "unfamiliar_imagery"
            gaze = gaze_of(prediction, status, include, crop) if has_centres else Gaze(status=status)
            distance_deg = prediction.distance_deg.item() if is_familiar else None
            return Probe(status=status, distance_deg=distance_deg, cue=cue), gaze, track
        tracked: Final = "warming_up" if track.steps_with_gaze <= settings.warm_up_steps else "ok"
        gaze = gaze_of(prediction, "no_gaze" if self.gaze is None else tracked, include, crop)
        return self._probe(prediction, track, cue, include), gaze, track

    def _advanced(self, prediction: Prediction) -> Track:
        """Returns the track after a step of GuideNet."""
        return self.track.replace(
            network=prediction.next_state.astype("<f4").tobytes(),
            orientation=self.track.orientation if self.orientation is None else tuple(self.orientation.tolist()),
            steps_with_imu=0 if self.orientation is None else self.track.steps_with_imu + 1,
            steps_with_gaze=self.track.steps_with_gaze + (self.gaze is not None),
            unfamiliar_steps=0,
        )

    def _paused(self) -> Track:
        """A stray frame pauses GuideNet. After a second of them, what it knew no longer holds."""
        track = self.track.replace(unfamiliar_steps=min(self.track.unfamiliar_steps + 1, STEPS_PER_SECOND))
        if track.unfamiliar_steps < STEPS_PER_SECOND:
            return track
        return track.replace(network=b"", orientation=None, steps_with_imu=0, steps_with_gaze=0)

    def _steered(self, track: Track, evidence: Evidence, *, is_familiar: bool, live: bool) -> tuple[Cue | None, Track]:
        """Updates the belief, and returns its cue if the target has been found and someone can use it."""
        settings = self.settings
        turn_deg = None
        if self.orientation is not None and track.last_orientation is not None:
            turn = quaternions.turn_between(track.last_orientation, self.orientation)
            turn_deg = quaternions.to_degrees(turn).round(2)  # so that a pose's last digits cannot change the particles
        belief = track.belief.update(evidence, turn_deg, settings, has_pose=is_familiar)
        unseen_steps = 0 if is_familiar or evidence.is_visible else track.unseen_steps + 1
        seen_steps = track.seen_steps + (not unseen_steps) if unseen_steps < settings.lost_steps else 0
        is_found = is_familiar or evidence.is_good or seen_steps >= settings.found_steps
        cue = None
        if is_found and not self.is_upside_down and belief.mirrored < 1:
            cue = policy.choose(belief, evidence, track.last_direction, settings)
        if cue and cue.direction and not live and (cue.explores or self.orientation is None):
            cue = None  # no one can answer it, and without an IMU only an answer shows the way
        if cue and (self.orientation is None or not is_familiar):
            cue = cue.model_copy(update={"source": "search"})
        return cue, track.replace(
            belief=belief.after_asking(cue if live else None, settings),
            last_orientation=None if self.orientation is None else tuple(self.orientation.tolist()),
            last_direction=cue.direction if cue else None,
            seen_steps=seen_steps,
            unseen_steps=unseen_steps,
        )

    def _probe(self, prediction: Prediction, track: Track, cue: Cue | None, include: Include) -> Probe:
        settings = self.settings
        distance_deg = prediction.distance_deg.item()
        if track.belief.mirrored >= 1:
            return Probe(status="mirrored", distance_deg=distance_deg)
        if track.steps_with_imu <= settings.warm_up_steps:
            return Probe(status="warming_up" if track.steps_with_imu else "no_imu", distance_deg=distance_deg, cue=cue)
        is_near = prediction.remaining_deg.item() <= settings.near_deg  # where the side hardly matters
        if prediction.side_confidence.item() < settings.side_confidence and not is_near:
            return Probe(status="sweep_needed", distance_deg=distance_deg, cue=cue)
        to_target, next_step = rotations_of(prediction, include)
        return Probe(status="ok", distance_deg=distance_deg, to_target=to_target, next_step=next_step, cue=cue)
