"""GuideNet's inputs and outputs, and the rules for when its advice may be given."""

import math
from typing import NamedTuple

import numpy as np

from sonoguide import geometry
from sonoguide.core import cues, distributions
from sonoguide.core.resampling import Moment
from sonoguide.core.state import Track
from sonoguide.engines import Tensors
from sonoguide.messages import Gaze, GazeStatus, Include, Probe, ProbeStatus
from sonoguide.release import Guidance
from sonoguide.views import View
from sonoguide.vocabulary import STEPS_PER_SECOND, TARGETS, Floats, Target

_LEAST_W = math.cos(math.radians(30) / 2)  # after a turn of over 30° in one step, the probe may face the other way


def target_input(target: Target) -> Floats:
    return np.array([name == target for name in TARGETS], dtype=np.float32)


def turn_input(turn: Floats | None) -> Floats:
    """The quaternion of the turn since the last step, and whether it is known."""
    return np.array([*geometry.NO_TURN, 0] if turn is None else [*turn, 1], dtype=np.float32)


def gaze_input(gaze: Floats | None) -> Floats:
    """The position from −0.5 to 0.5, and whether it is known."""
    return np.array([0, 0, 0] if gaze is None else [*(gaze - 0.5), 1], dtype=np.float32)


class Prediction(NamedTuple):
    """GuideNet's outputs for one step."""

    familiarity: Floats  # the higher, the more the imagery is like the target's training data
    distance_deg: Floats
    remaining_deg: Floats  # the tilt and twist still needed, from the whole scan so far
    side_confidence: Floats
    to_target_mean: Floats
    to_target_covariance: Floats
    next_step_mean: Floats
    next_step_covariance: Floats
    gaze_mean: Floats
    gaze_covariance: Floats
    centre_weights: Floats
    centre_means: Floats
    centre_covariances: Floats
    next_state: Floats


class GuidanceStep(NamedTuple):
    """One step of guidance: gives the network its inputs, then turns its prediction into advice."""

    settings: Guidance
    track: Track
    orientation: Floats | None
    turn: Floats | None
    gaze: Floats | None
    frozen: bool

    @classmethod
    def begin(cls, settings: Guidance, track: Track, moment: Moment, *, frozen: bool) -> "GuidanceStep":
        orientation, turn = moment.orientation, None
        if orientation is not None and track.orientation is not None and not frozen:
            turn = geometry.turn_between(track.orientation, orientation)
            if turn[0] < _LEAST_W:
                track, turn = Track(), None
            elif track.steps_with_imu == 0:
                turn = None  # it spans steps that the network has already seen
        return cls(settings, track, orientation, turn, moment.gaze, frozen)

    def inputs(self, features: Floats, target: Target) -> Tensors:
        return {
            "features": features,
            "target": target_input(target),
            "turn": turn_input(self.turn),
            "gaze": gaze_input(self.gaze),
            "state": self.track.network_state(self.settings.state_size),
        }

    def finish(self, prediction: Prediction, include: Include, view: View) -> tuple[Probe, Gaze, Track]:
        if prediction.familiarity.item() <= self.settings.least_familiarity:
            # A stray frame pauses the track. After a second of them, what it knew no longer holds.
            unfamiliar_steps = self.track.unfamiliar_steps + 1
            track = (
                self.track.but(unfamiliar_steps=unfamiliar_steps) if unfamiliar_steps < STEPS_PER_SECOND else Track()
            )
            if self.frozen:
                return Probe(status="frozen"), Gaze(status="frozen"), self.track
            return Probe(status="unfamiliar_imagery"), Gaze(status="unfamiliar_imagery"), track

        track = self.track if self.frozen else self._advanced(prediction)
        probe = self._probe(prediction, track, include)
        if probe.cue is not None and probe.cue.manoeuvre != track.manoeuvre:
            track = track.but(manoeuvre=probe.cue.manoeuvre)
        return probe, self._gaze(prediction, track, include, view), track

    def _advanced(self, prediction: Prediction) -> Track:
        return self.track.but(
            network=prediction.next_state.astype("<f4").tobytes(),
            orientation=self.track.orientation if self.orientation is None else tuple(self.orientation.tolist()),
            steps_with_imu=0 if self.orientation is None else self.track.steps_with_imu + 1,
            steps_with_gaze=self.track.steps_with_gaze + (self.gaze is not None),
            unfamiliar_steps=0,
        )

    def _probe(self, prediction: Prediction, track: Track, include: Include) -> Probe:
        distance_deg = prediction.distance_deg.item()
        if withheld := self._reason_to_withhold(track):
            return Probe(status=withheld, distance_deg=distance_deg)

        settings, to_target = self.settings, (prediction.to_target_mean, prediction.to_target_covariance)
        near_deg = settings.hold_until_deg if track.manoeuvre == "hold" else settings.hold_within_deg
        # The frame's own distance has a veto, at twice the bound because one frame is noisy.
        if prediction.remaining_deg.item() <= near_deg and distance_deg <= 2 * near_deg:
            cue = cues.hold_cue(*to_target)
        elif prediction.side_confidence.item() >= settings.side_confidence:
            cue = cues.turn_cue(*to_target, previous=track.manoeuvre)
        else:
            return Probe(status="sweep_needed", distance_deg=distance_deg, cue=cues.SWEEP)
        draws = distributions.draws_for(include, 0)
        return Probe(
            status="ok",
            distance_deg=distance_deg,
            to_target=distributions.rotation(*to_target, draws),
            next_step=distributions.rotation(prediction.next_step_mean, prediction.next_step_covariance, draws),
            cue=cue,
        )

    def _reason_to_withhold(self, track: Track) -> ProbeStatus | None:
        if self.frozen:
            return "frozen"
        if self.orientation is None:
            return "no_imu"
        return "warming_up" if track.steps_with_imu <= self.settings.warm_up_steps else None

    def _gaze(self, prediction: Prediction, track: Track, include: Include, view: View) -> Gaze:
        status: GazeStatus = "ok"
        if self.frozen:
            status = "frozen"
        elif self.gaze is None:
            status = "no_gaze"
        elif track.steps_with_gaze <= self.settings.warm_up_steps:
            status = "warming_up"
        draws = distributions.draws_for(include, 1)
        centres = distributions.in_frame(view, prediction.centre_means, prediction.centre_covariances)
        mixture = prediction.centre_weights, *centres
        following = distributions.in_frame(view, prediction.gaze_mean, prediction.gaze_covariance)
        return Gaze(
            status=status,
            centres=distributions.centres(*mixture, draws),
            next=distributions.point(*following, draws) if status == "ok" else None,
            saliency=distributions.saliency_png(*mixture) if include.saliency else None,
        )
