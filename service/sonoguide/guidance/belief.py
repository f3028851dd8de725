"""The belief: a particle filter over where the plane lies, which side is which, and how well the hand follows.

A frame's readings err alike at neighbouring places, so each particle also tracks their errors, as a Kalman filter
would. A probe at rest therefore learns nothing from the same reading, and only motion shows which side is which.
"""

import math
from typing import NamedTuple

import numpy as np

from sonoguide.arrays import Floats
from sonoguide.guidance.cues import turn_of
from sonoguide.messages import Cue
from sonoguide.records import StateRecord
from sonoguide.releases.manifest import Guidance, Hill, Noise

# A cloud has a column for each particle, and these rows. Each is stored as signed bytes, in its own unit.
PLACE = slice(0, 2)  # the tilt and the twist to the plane, in degrees
FOLLOWS = 2  # the share of the usual hand's turn that this hand makes
_SIGNS = slice(3, 5)  # of the pose's tilt, which is the fetus's side, and of its twist, which a mirror also reverses
_ERRORS = slice(5, 9)  # of the readings
_UNITS = np.array([0.5, 0.5, 0.02, 1, 1, 0.25, 0.4, 0.1, 0.1])[:, None]
_FREEDOM = 3  # of Student's t, which a miss follows, since a reading is now and then far out
_DRAWS = np.random.default_rng(0).standard_normal((4, 8191))  # each step reads another stretch, so a scan repeats
_CHANCES = np.random.default_rng(1).random((4, 8191))


class Evidence(NamedTuple):
    """What one frame says about the target."""

    is_visible: bool  # its outline is
    is_on_screen: bool  # that, in a plane that can be measured
    is_good: bool
    is_spoilt: bool  # it shows all that the plane should, but has a fault
    readings: tuple[float, ...]  # the pose's tilt and twist, and the log odds of the faintest landmark and of the label
    clarity: float  # those two log odds together
    angles_deg: tuple[float, float]  # the anatomy's bearing from the beam, and its slope; a rock lessens both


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

    def updated(self, evidence: Evidence, turn_deg: Floats | None, settings: Guidance, *, has_pose: bool) -> "Belief":
        """Moves the particles by the IMU's turn, or else by the cues that were given, and weighs them by the frame."""
        noise, prior = settings.noise, settings.prior
        cloud = self.cloud if self.particles else np.ones((len(_UNITS), settings.particles))
        start = self.steps * 1031 % (_DRAWS.shape[1] - cloud.shape[1])
        draws, (hands, follows, sides, mirrors) = (x[:, start : start + cloud.shape[1]] for x in (_DRAWS, _CHANCES))
        # A few hands and signs change at each step, so that no possibility dies out. The pose still reads the same.
        changes = prior.each_step if self.particles else prior.at_first
        cloud[FOLLOWS] = np.where(hands < changes.hand, (follows > prior.ignores) * (0.5 + follows), cloud[FOLLOWS])
        flips = np.where([sides < changes.side, mirrors < changes.twist], -1.0, 1.0).cumprod(0)
        cloud[PLACE] *= flips
        cloud[_SIGNS] *= flips
        travel_deg = self._move(cloud, turn_deg, draws[:2], settings)

        # The probe may slide and the fetus may move, which no IMU feels. So each particle has a twin at a new place.
        pairs = cloud[:, None].repeat(2, axis=1)
        pairs[PLACE, 1], odds = _new_places(cloud[_SIGNS], draws[2:], evidence, settings, has_pose=has_pose)
        spreads, spans_deg = np.array([noise.spreads, noise.spans_deg])[..., None, None]
        kept = np.exp(-(travel_deg + prior.drift_deg) / spans_deg) * [[bool(self.particles)], [0]]
        pairs[_ERRORS] *= kept
        variances = spreads**2 + kept**2 * (np.array(self.variances)[:, None, None] - spreads**2)
        weights = _weigh(pairs, variances, evidence, noise, has_pose=has_pose)
        weights[0] *= 1 - changes.place
        weights[1] *= changes.place * odds
        # Only motion can tell the sides apart. At rest, chance would otherwise pick one in the end.
        side = (cloud[_SIGNS.start] > 0).astype(int)
        weights *= (np.bincount(side, weights.sum(0))[side] / np.bincount(side)[side]) ** min(travel_deg - 1, 0)
        return self._rocked(evidence, turn_deg if has_pose else None, settings).replace(
            particles=_resampled(pairs.reshape(len(_UNITS), -1), weights.ravel(), hands[0]),
            variances=tuple(variances[:, 0, 0].round(3).tolist()),
            steps=self.steps + 1,
            clearest=round(max(self.clearest - settings.policy.fading, evidence.is_good * evidence.clarity), 2),
        )

    def after_asking(self, cue: Cue | None, settings: Guidance) -> "Belief":
        """Remembers a cue until the hand has had time to follow it. With none, the hand goes its own way."""
        pace, fastest = settings.hand.pace, settings.hand.fastest_deg
        step_deg = tuple(round(max(-fastest, min(fastest, pace * part)), 2) for part in turn_of(cue)[::2].tolist())
        return self.replace(asked=(step_deg, *self.asked[: settings.hand.reaction_steps + 1]) if cue else ())

    def _move(self, cloud: Floats, turn_deg: Floats | None, draws: Floats, settings: Guidance) -> float:
        """Turns the cloud in place, and returns how far. An IMU also shows how well the hand follows."""
        hand = settings.hand
        due = self.asked[hand.reaction_steps - 1 :]  # three cues, as a person may be a step early or late
        usual = np.array([(0, 0), *due]).sum(0) / 3
        turns = usual[:, None] * cloud[FOLLOWS]
        travel_deg = math.hypot(*(usual if turn_deg is None else turn_deg[::2]).tolist())
        if turn_deg is None:
            unevenness = hand.tremor_deg + hand.unevenness * travel_deg
            cloud[PLACE] -= turns + np.where(cloud[FOLLOWS] * len(due), unevenness, hand.wander_deg * draws**2) * draws
            return travel_deg * (cloud[FOLLOWS] > 0).mean().item() ** 2
        cloud[PLACE] -= turn_deg[::2, None] + (settings.prior.drift_deg + settings.prior.slip * travel_deg) * draws
        cloud[FOLLOWS] += usual @ (turn_deg[::2, None] - turns) / (2 * hand.fastest_deg) ** 2
        return travel_deg

    def _rocked(self, evidence: Evidence, turn_deg: Floats | None, settings: Guidance) -> "Belief":
        """Checks each rock against the image. A slide also moves the bearing, so the slope must agree with it."""
        if turn_deg is None or not self.rocking_deg:
            return self.replace(rocking_deg=() if turn_deg is None else (0, *evidence.angles_deg))
        rock, *before = self.rocking_deg
        rock = round(rock + turn_deg[1].item(), 2)
        if abs(rock) < settings.telling_rock_deg:
            return self.replace(rocking_deg=(rock, *before))
        share = min(((np.subtract(evidence.angles_deg, before) + 90) % 180 - 90) / rock).item()
        mirrored = max(-1, min(2, self.mirrored + max(-1, min(1, share)) / 2))
        return self.replace(mirrored=round(mirrored, 2), rocking_deg=(0, *evidence.angles_deg))


def height(place: Floats, *hills: Hill) -> Floats:
    """Returns each hill's height at each place."""
    floors, peaks, tilts, twists, powers = np.array(hills).T.reshape(5, -1, *[1] * (place.ndim - 1))
    return floors + (peaks - floors) / (1 + ((place[0] / tilts) ** 2 + (place[1] / twists) ** 2) ** powers)


def _new_places(signs: Floats, draws: Floats, seen: Evidence, settings: Guidance, *, has_pose: bool) -> list[Floats]:
    """Draws places near those that the pose suggests. Also returns how much likelier the prior would make each."""
    noise, off_deg = settings.noise, settings.prior.off_deg
    slopes, spreads, pose = np.array([noise.slopes, noise.spreads[:2], seen.readings[:2]])[..., None]
    shrinking = 1 / (1 + has_pose * (off_deg * slopes / spreads) ** 2 / _FREEDOM)
    places = (1 - shrinking) * pose / slopes * signs + off_deg * shrinking**0.5 * draws
    return [places, (shrinking**0.5 * np.exp((draws**2 - (places / off_deg) ** 2) / 2)).prod(0)]


def _weigh(pairs: Floats, variances: Floats, evidence: Evidence, noise: Noise, *, has_pose: bool) -> Floats:
    """Returns each particle's likelihood. Corrects its errors, and their variances, in place."""
    heights = height(pairs[PLACE], noise.landmarks, noise.label, noise.good)
    expected = np.concatenate([np.array(noise.slopes)[:, None, None] * pairs[_SIGNS] * pairs[PLACE], heights[:2]])
    used = slice(0 if has_pose else 2, None)
    misses = (np.array(evidence.readings)[:, None, None] - expected - pairs[_ERRORS])[used]
    totals = (variances + np.square(noise.jitters)[:, None, None])[used]
    pairs[_ERRORS][used] += variances[used] / totals * misses
    variances[used] *= 1 - variances[used] / totals
    fits = (1 + misses**2 / (_FREEDOM * totals)).prod(0) ** (-(_FREEDOM + 1) / 2) / totals.prod(0) ** 0.5
    return fits if evidence.is_spoilt else fits * (heights[2] if evidence.is_good else 1 - heights[2])


def _resampled(cloud: Floats, weights: Floats, offset: float) -> bytes:
    """Keeps half, at even steps of weight. They are taken in order of direction, so that chance favours none."""
    count = len(weights) // 2
    order = np.arctan2(*cloud[PLACE]).argsort()
    sums = weights[order].cumsum()
    chosen = order[sums.searchsorted((np.arange(count) + offset) * (sums[-1] / count))]
    return bytes((cloud[:, chosen] / _UNITS).round().clip(-127, 127).astype(np.int8).tobytes())
