"""Decides at each step whether advice may be given, and builds the probe's and the gaze's answers."""

import math
from typing import NamedTuple

from sonoguide.arrays import Floats
from sonoguide.guidance import distributions, steering
from sonoguide.guidance.climbing import Climb
from sonoguide.guidance.cues import Turn
from sonoguide.guidance.evidence import Evidence
from sonoguide.guidance.guidenet import Prediction, gaze_input, turn_input
from sonoguide.guidance.search import Pose, Search
from sonoguide.guidance.track import Track
from sonoguide.imaging.crops import Crop
from sonoguide.messages import Cue, Gaze, GazeStatus, Include, Probe
from sonoguide.releases.manifest import Guidance
from sonoguide.sensors import quaternions
from sonoguide.sensors.readings import SensorReadings
from sonoguide.timing import STEPS_PER_SECOND

_MIN_W = math.cos(math.radians(30) / 2)  # after a turn of over 30° in one step, the probe may face the other way
_UPSIDE_DOWN_RATE = 0.2
_BENEFIT_OF_DOUBT = 4.0  # in log odds, for the frame after a familiar one; without advice, a hand stays lost
_SEEN_STEPS = 3
_LOST_STEPS = 4 * STEPS_PER_SECOND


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
        """Finds the turn since the last step. If that is too large, the track starts again."""
        orientation = readings.orientation
        turn = None
        if orientation is not None and track.orientation is not None and not frozen:
            turn = quaternions.turn_between(track.orientation, orientation)
            if turn[0] < _MIN_W:
                track = Track()
                turn = None
            elif track.steps_with_imu == 0:
                turn = None  # it spans steps that the network has already seen
        return cls(settings, track, orientation, turn, readings.gaze, frozen)

    def inputs(self, target: Floats) -> dict[str, Floats]:
        """Returns GuideNet's inputs, except for the frame's features."""
        return {
            "target": target,
            "turn": turn_input(self.turn),
            "gaze": gaze_input(self.gaze),
            "state": self.track.network_state(self.settings.state_size),
        }

    def update(self, upside_down: float) -> "GuidanceStep":
        """Averages in the log odds that this frame is upside down. One frame counts for little."""
        earlier = upside_down if self.track.upside_down is None else self.track.upside_down
        mean = earlier + _UPSIDE_DOWN_RATE * (upside_down - earlier)
        return self if self.frozen else self._replace(track=self.track.replace(upside_down=mean))

    @property
    def is_upside_down(self) -> bool:
        """Whether the recent frames seem to be upside down."""
        return (self.track.upside_down or 0) > self.settings.max_upside_down

    def finish(
        self, prediction: Prediction, evidence: Evidence, include: Include, crop: Crop, *, live: bool
    ) -> tuple[Probe, Gaze, Track]:
        """Returns the advice that may be given, and the track for the next step.

        Where to look is learnt from stills, so a target that is on screen has gaze centres even with no turn.
        Without an IMU, the cue must ask for a trial movement, which needs a `live` scan.
        """
        is_under_way = bool(self.track.network) and not self.track.unfamiliar_steps
        min_familiarity = self.settings.min_familiarity - _BENEFIT_OF_DOUBT * is_under_way
        if self.is_upside_down or prediction.familiarity.item() <= min_familiarity:
            return self._on_unfamiliar_imagery(prediction, evidence, include, crop, live=live)

        track = self.track if self.frozen else self._advanced(prediction)
        probe, search = self._probe(prediction, evidence, track, include, live=live)
        track = track.replace(search=search, manoeuvre=probe.cue.manoeuvre if probe.cue else track.manoeuvre)
        return probe, self._gaze(prediction, self._gaze_status(track), include, crop), track

    def _on_unfamiliar_imagery(
        self, prediction: Prediction, evidence: Evidence, include: Include, crop: Crop, *, live: bool
    ) -> tuple[Probe, Gaze, Track]:
        if self.frozen:
            return Probe(status="frozen"), Gaze(status="frozen"), self.track
        # A stray frame pauses the track. After a second of them, what it knew no longer holds.
        track = self.track.replace(unfamiliar_steps=self.track.unfamiliar_steps + 1)
        if track.unfamiliar_steps >= STEPS_PER_SECOND:
            track = Track(upside_down=track.upside_down, unfamiliar_steps=STEPS_PER_SECOND, manoeuvre=track.manoeuvre)
        gaze = Gaze(status="unfamiliar_imagery")
        if evidence.is_on_screen and not self.is_upside_down:
            gaze = self._gaze(prediction, "unfamiliar_imagery", include, crop)
        cue, climb = self._climbed(evidence) if live and not self.is_upside_down else (None, None)
        track = track.replace(climb=climb, manoeuvre=cue.manoeuvre if cue else track.manoeuvre)
        return Probe(status="unfamiliar_imagery", cue=cue), gaze, track

    def _climbed(self, evidence: Evidence) -> tuple[Cue | None, Climb | None]:
        """There is a cue only once the target has been on screen for a moment, and until it has been lost for long."""
        climb = self.track.climb
        if not evidence.is_promising and (climb is None or climb.steps_unseen >= _LOST_STEPS):
            return None, None
        climb = (climb or Climb()).update(evidence, self.orientation)
        if climb.steps_seen < _SEEN_STEPS or self.track.unfamiliar_steps < STEPS_PER_SECOND:
            return None, climb
        return steering.without_pose(climb, evidence, self.settings, self.track.manoeuvre)

    def _advanced(self, prediction: Prediction) -> Track:
        return self.track.replace(
            network=prediction.next_state.astype("<f4").tobytes(),
            orientation=self.track.orientation if self.orientation is None else tuple(self.orientation.tolist()),
            steps_with_imu=0 if self.orientation is None else self.track.steps_with_imu + 1,
            steps_without_imu=self.track.steps_without_imu + 1 if self.orientation is None else 0,
            steps_with_gaze=self.track.steps_with_gaze + (self.gaze is not None),
            unfamiliar_steps=0,
            climb=None,
        )

    def _probe(
        self, prediction: Prediction, evidence: Evidence, track: Track, include: Include, *, live: bool
    ) -> tuple[Probe, Search]:
        settings = self.settings
        search = track.search
        distance_deg = prediction.distance_deg.item()
        if self.frozen:
            return Probe(status="frozen", distance_deg=distance_deg), search
        if self.orientation is None:
            cue = None
            if live and track.steps_without_imu > settings.warm_up_steps:  # a shorter gap may be a dropout
                cue, search = steering.without_imu(search.update(evidence, None), evidence, settings, track.manoeuvre)
            return Probe(status="no_imu", distance_deg=distance_deg, cue=cue), search
        search = search.update(evidence, self.orientation)
        if track.steps_with_imu <= settings.warm_up_steps:
            return Probe(status="warming_up", distance_deg=distance_deg), search

        pose = Pose(
            Turn(prediction.to_target_mean, prediction.to_target_covariance),
            prediction.remaining_deg.item(),
            distance_deg,
            knows_side=prediction.side_confidence.item() >= settings.side_confidence,
        )
        (cue, turn), search = steering.by_pose_and_search(search, evidence, pose, settings, track.manoeuvre)
        if turn is None:
            return Probe(status="sweep_needed", distance_deg=distance_deg, cue=cue), search
        draws = distributions.draws_for(include, 0)
        to_target = distributions.rotation(*turn, draws)
        next_step = distributions.rotation(prediction.next_step_mean, prediction.next_step_covariance, draws)
        return Probe(status="ok", distance_deg=distance_deg, to_target=to_target, next_step=next_step, cue=cue), search

    def _gaze_status(self, track: Track) -> GazeStatus:
        if self.frozen:
            return "frozen"
        if self.gaze is None:
            return "no_gaze"
        return "warming_up" if track.steps_with_gaze <= self.settings.warm_up_steps else "ok"

    @staticmethod
    def _gaze(prediction: Prediction, status: GazeStatus, include: Include, crop: Crop) -> Gaze:
        draws = distributions.draws_for(include, 1)
        centres = distributions.in_frame(crop, prediction.centre_means, prediction.centre_covariances)
        mixture = prediction.centre_weights, *centres
        following = distributions.in_frame(crop, prediction.gaze_mean, prediction.gaze_covariance)
        return Gaze(
            status=status,
            centres=distributions.centres(*mixture, draws),
            next=distributions.point(*following, draws) if status == "ok" else None,
            saliency=distributions.saliency_png(*mixture) if include.saliency else None,
        )
