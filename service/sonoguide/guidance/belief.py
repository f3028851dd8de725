"""The belief: a particle filter over where the plane lies, which side is which, and how well the hand follows.

A frame's readings err alike at neighbouring places, so each particle also tracks their errors, as a Kalman filter
would. A probe at rest therefore learns nothing from the same reading, and only motion shows which side is which.
"""

import math
from typing import NamedTuple

import numpy as np

from sonoguide.arrays import Floats
from sonoguide.guidance.cues import TILT_AND_TWIST, turn_of
from sonoguide.messages import Cue
from sonoguide.records import StateRecord
from sonoguide.releases.manifest import Changes, Guidance, Hill, Noise, Prior

# A cloud has a column for each particle, and these rows. Each is stored as signed bytes, in its own unit.
PLACE = slice(0, 2)  # the tilt and the twist to the plane, in degrees
FOLLOWS = 2  # the share of the usual hand's turn that this hand makes
_SIGNS = slice(3, 5)  # of the pose's tilt, which is the fetus's side, and of its twist, which a mirror also reverses
_ERRORS = slice(5, 9)  # of the readings
WIDTH = 9  # how much wider than the manifest's hills this anatomy's are
_UNITS = np.array([0.5, 0.5, 0.02, 1, 1, 0.25, 0.4, 0.1, 0.1, 0.02])[:, None]
_FREEDOM = 3  # a miss follows Student's t with these degrees of freedom, since a reading is now and then far out
# Each step reads another stretch of these random numbers, so the same frames always give the same cues.
_NORMALS = np.random.default_rng(0).standard_normal((4, 8191))
_UNIFORMS = np.random.default_rng(1).random((6, 8191))


class Evidence(NamedTuple):
    """What one frame says about the target."""

    is_visible: bool  # the target's outline shows
    is_on_screen: bool  # it shows in a plane that can be measured
    is_good: bool
    is_spoilt: bool  # it shows all that the plane should, but has a fault
    readings: tuple[float, ...]  # the pose's tilt and twist, and the log odds of the faintest landmark and of the label
    angles_deg: tuple[float, float]  # the anatomy's bearing from the beam, and its slope; a rock lessens both
    is_doubtful: bool = False  # the second opinion takes it for another view

    @property
    def clarity(self) -> float:
        """The log odds of the faintest landmark."""
        return self.readings[2]


class Belief(StateRecord, frozen=True):
    """All that a scan has learnt of the way to the plane."""

    particles: bytes = b""
    variances: tuple[float, ...] = (0, 0, 0, 0)  # of the particles' estimates of the errors
    steps: int = 0
    asked: tuple[tuple[float, ...], ...] = ()  # what each recent cue makes the usual hand turn in a step, latest first
    clearest: float = 0  # the greatest clarity of a recent good frame
    mirrored: float = 0  # how far rocks have shown the image to be mirrored against the IMU; from 1, it is
    rocking_deg: tuple[float, ...] = ()  # the rock so far, and the anatomy's angles before it

    @property
    def cloud(self) -> Floats:
        """The particles, which all have the same weight."""
        return np.frombuffer(self.particles, np.int8).reshape(len(_UNITS), -1) * _UNITS

    def update(self, evidence: Evidence, turn_deg: Floats | None, settings: Guidance, *, has_pose: bool) -> "Belief":
        """Moves the particles by the IMU's turn, or else by the cues that were given, and weighs them by the frame."""
        noise, prior = settings.noise, settings.prior
        cloud = self.cloud if self.particles else np.ones((len(_UNITS), settings.particles))
        start = self.steps * 1031 % (_NORMALS.shape[1] - cloud.shape[1])
        normals, uniforms = (table[:, start : start + cloud.shape[1]] for table in (_NORMALS, _UNIFORMS))
        changes = prior.each_step if self.particles else prior.at_first
        _vary(cloud, uniforms, changes, prior)
        travel_deg = self._move(cloud, turn_deg, normals[:2], settings)

        # The probe may slide and the fetus may move, which no IMU feels. So each particle has a twin at a new place.
        pairs = cloud[:, None].repeat(2, axis=1)  # row × (the particle, its twin) × particle
        pairs[PLACE, 1], odds = _new_places(cloud[_SIGNS], normals[2:], evidence, settings, has_pose=has_pose)
        # The further the probe has turned, the less is kept of the errors. A twin, or a first particle, keeps none.
        spreads, spans_deg = np.array([noise.spreads, noise.spans_deg])[..., None, None]
        kept = np.exp(-(travel_deg + prior.drift_deg) / spans_deg) * [[bool(self.particles)], [0]]
        pairs[_ERRORS] *= kept
        variances = spreads**2 + kept**2 * (np.array(self.variances)[:, None, None] - spreads**2)
        weights = _weigh(pairs, variances, evidence, noise, has_pose=has_pose)
        weights[0] *= 1 - changes.place
        weights[1] *= changes.place * odds
        # Only motion can tell the sides apart, so at rest each keeps its share. Chance would pick one in the end.
        side = (cloud[_SIGNS.start] > 0).astype(int)
        weights *= (np.bincount(side, weights.sum(0))[side] / np.bincount(side)[side]) ** min(travel_deg - 1, 0)
        return self._check_mirror(evidence, turn_deg if has_pose else None, settings).replace(
            particles=_resampled(pairs.reshape(len(_UNITS), -1), weights.ravel(), uniforms[0, 0]),
            variances=tuple(variances[:, 0, 0].round(3).tolist()),
            steps=self.steps + 1,
            clearest=round(max(self.clearest - settings.policy.fading, evidence.is_good * evidence.clarity), 2),
        )

    def after_asking(self, cue: Cue | None, settings: Guidance) -> "Belief":
        """Remembers a cue until the hand has had time to follow it. With none, the hand goes its own way."""
        hand = settings.hand
        step_deg = (hand.pace * turn_of(cue)[TILT_AND_TWIST]).clip(-hand.fastest_deg, hand.fastest_deg).round(2)
        return self.replace(asked=(tuple(step_deg.tolist()), *self.asked[: hand.reaction_steps + 1]) if cue else ())

    def _move(self, cloud: Floats, turn_deg: Floats | None, normals: Floats, settings: Guidance) -> float:
        """Turns the cloud in place, and returns how far. An IMU also shows how well the hand follows."""
        hand, prior = settings.hand, settings.prior
        due = self.asked[hand.reaction_steps - 1 :]  # three cues, as a person may be a step early or late
        usual = np.array([(0, 0), *due]).sum(0) / 3
        expected = usual[:, None] * cloud[FOLLOWS]
        travel_deg = math.hypot(*(usual if turn_deg is None else turn_deg[TILT_AND_TWIST]).tolist())
        if turn_deg is None:
            is_following = cloud[FOLLOWS] * len(due) != 0
            spread = np.where(
                is_following, hand.tremor_deg + hand.unevenness * travel_deg, hand.wander_deg * normals**2
            )
            cloud[PLACE] -= expected + spread * normals
            return travel_deg * (cloud[FOLLOWS] > 0).mean().item() ** 2
        measured = turn_deg[TILT_AND_TWIST, None]
        cloud[PLACE] -= measured + (prior.drift_deg + prior.slip * travel_deg) * normals
        cloud[FOLLOWS] += usual @ (measured - expected) / (2 * hand.fastest_deg) ** 2
        return travel_deg

    def _check_mirror(self, evidence: Evidence, turn_deg: Floats | None, settings: Guidance) -> "Belief":
        """Checks each rock against the image. A slide also moves the bearing, so the slope must agree with it."""
        if turn_deg is None or not self.rocking_deg:
            return self.replace(rocking_deg=() if turn_deg is None else (0, *evidence.angles_deg))
        rock, *before = self.rocking_deg
        rock = round(rock + turn_deg[1].item(), 2)
        if abs(rock) < settings.min_rock_deg:
            return self.replace(rocking_deg=(rock, *before))
        # Each angle changes by −1 times the rock in a true image, and by +1 times it in a mirrored one.
        ratio = min(((np.subtract(evidence.angles_deg, before) + 90) % 180 - 90) / rock).item()
        mirrored = max(-1, min(2, self.mirrored + max(-1, min(1, ratio)) / 2))
        return self.replace(mirrored=round(mirrored, 2), rocking_deg=(0, *evidence.angles_deg))


def height(place: Floats, *hills: Hill) -> Floats:
    """Returns each hill's height at each place."""
    floors, peaks, tilts, twists, powers = np.array(hills).T.reshape(5, -1, *[1] * (place.ndim - 1))
    return floors + (peaks - floors) / (1 + ((place[0] / tilts) ** 2 + (place[1] / twists) ** 2) ** powers)


def _vary(cloud: Floats, uniforms: Floats, changes: Changes, prior: Prior) -> None:
    """Gives a few particles a new hand, a new width or other signs, so that no possibility dies out."""
    hands, follows, sides, twists, anatomies, widths = uniforms
    cloud[FOLLOWS] = np.where(hands < changes.hand, (follows > prior.ignores) * (0.5 + follows), cloud[FOLLOWS])
    cloud[WIDTH] = np.where(anatomies < changes.width, np.interp(widths, (0, 1), prior.widths), cloud[WIDTH])
    flips = np.where([sides < changes.side, twists < changes.twist], -1.0, 1.0).cumprod(0)  # a side flips both signs
    cloud[PLACE] *= flips  # so that the particle still expects the same pose
    cloud[_SIGNS] *= flips


def _new_places(signs: Floats, normals: Floats, seen: Evidence, settings: Guidance, *, has_pose: bool) -> list[Floats]:
    """Draws places near those that the pose suggests. Also returns how much likelier the prior would make each."""
    noise, off_deg = settings.noise, settings.prior.off_deg
    slopes, spreads, pose = np.array([noise.slopes, noise.spreads[:2], seen.readings[:2]])[..., None]
    prior_share = 1 / (1 + has_pose * (off_deg * slopes / spreads) ** 2 / _FREEDOM)
    places = (1 - prior_share) * pose / slopes * signs + off_deg * prior_share**0.5 * normals
    return [places, (prior_share**0.5 * np.exp((normals**2 - (places / off_deg) ** 2) / 2)).prod(0)]


def _weigh(pairs: Floats, variances: Floats, evidence: Evidence, noise: Noise, *, has_pose: bool) -> Floats:
    """Returns each particle's likelihood. Corrects its errors, and their variances, in place."""
    landmarks, label, good = height(pairs[PLACE] / pairs[WIDTH], noise.landmarks, noise.label, noise.good)
    expected = np.array([*(np.array(noise.slopes)[:, None, None] * pairs[_SIGNS] * pairs[PLACE]), landmarks, label])
    used = slice(0 if has_pose else 2, None)
    misses = (np.array(evidence.readings)[:, None, None] - expected - pairs[_ERRORS])[used]
    totals = (variances + np.square(noise.jitters)[:, None, None])[used]
    kalman_gains = variances[used] / totals
    pairs[_ERRORS][used] += kalman_gains * misses
    variances[used] *= 1 - kalman_gains
    fits = (1 + misses**2 / (_FREEDOM * totals)).prod(0) ** (-(_FREEDOM + 1) / 2) / totals.prod(0) ** 0.5
    return fits if evidence.is_spoilt else fits * (good if evidence.is_good else 1 - good)


def _resampled(cloud: Floats, weights: Floats, offset: float) -> bytes:
    """Keeps half, at even steps of weight. They are taken in order of direction, so that chance favours none."""
    count = len(weights) // 2
    order = np.arctan2(*cloud[PLACE]).argsort()
    sums = weights[order].cumsum()
    chosen = order[sums.searchsorted((np.arange(count) + offset) * (sums[-1] / count))]
    return bytes((cloud[:, chosen] / _UNITS).round().clip(-127, 127).astype(np.int8).tobytes())
