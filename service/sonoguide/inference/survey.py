"""Finds a plane by triangulation: it is the one that passes through two landmarks at once.

One frame of an unseen fetus shows the twist poorly. But as the beam tilts across the anatomy, each landmark comes and
goes, and it is clearest where the beam passes through it. If the two are clearest at different tilts, the probe is
twisted. That needs no pose, and has no mirror ambiguity.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sonoguide.arrays import Floats
from sonoguide.inference.evidence import Sighting
from sonoguide.inference.records import StateRecord
from sonoguide.sensors import quaternions

_BIN_DEG = 2
_BINS = 49
_HEIGHTS_DEG = _BIN_DEG * (np.arange(_BINS) - _BINS // 2)
_UNSEEN = bytes(_BINS)
_LEAST_PEAK = 0.4
_FAINTEST = 0.15  # that still shows which way a landmark lies
_FADED = 0.6  # of its peak: a landmark has been passed once it is this faint
_FARTHEST_DEG = 20  # past a peak
_LEAST_BASELINE = 0.25  # radians between the landmarks: one above the other, they come and go together at any twist
_MOST_TWIST_DEG = 30
_BEARING_RATE = 0.3
_AT_ODDS = 0.45
_SURPRISE_RATE = 0.15
_MOST_SURPRISE = 0.25


class Fix(NamedTuple):
    """The turn to the plane."""

    tilt_deg: float
    twist_deg: float


class _Peak(NamedTuple):
    height_deg: float
    has_lower_edge: bool
    has_upper_edge: bool


class Survey(StateRecord):
    """How clear each landmark was, by the height of the beam at its bearing above the first image plane."""

    reference: tuple[float, ...]  # the first orientation
    turned: tuple[float, ...] = (1, 0, 0, 0)  # from that to the latest
    bearings: tuple[float, ...] = (0, 0)  # weighted running means, since a faint landmark's is a guess
    weight: float = 0
    profiles: tuple[bytes, bytes] = (_UNSEEN, _UNSEEN)  # levels from 1 to 255, or 0 where the beam has not been
    surprise: float = 0  # a running mean of how far frames are from what was seen there before

    @property
    def twist_deg(self) -> float:
        """Since it began."""
        return float(quaternions.to_degrees(self.turned)[2])

    @property
    def can_triangulate(self) -> bool:
        return abs(self.bearings[0] - self.bearings[1]) >= _LEAST_BASELINE

    @property
    def has_seen_both(self) -> bool:
        return all(max(profile) >= 255 * _LEAST_PEAK for profile in self.profiles)

    def having_seen(self, orientation: Floats, sightings: Sequence[Sighting]) -> "Survey":
        """Starts afresh once the past no longer holds, as when the probe has slid or the fetus has moved."""
        trust = math.prod(each.level for each in sightings) ** 2 + 1e-6
        weight = self.weight * (1 - _BEARING_RATE * trust) + trust
        bearings = (
            old + (new.bearing - old) * trust / weight for old, new in zip(self.bearings, sightings, strict=True)
        )
        turned = quaternions.turn_between(self.reference, orientation)
        moved = self.replace(turned=tuple(turned.tolist()), bearings=tuple(bearings), weight=weight)
        bins = [round(height / _BIN_DEG) + _BINS // 2 for height in moved._heights_deg()]
        if self.surprise > _MOST_SURPRISE or not all(0 <= index < _BINS for index in bins):
            return Survey(reference=tuple(orientation.tolist()))

        profiles = tuple(map(bytearray, self.profiles))
        miss = 0.0
        for profile, index, sighting in zip(profiles, bins, sightings, strict=True):
            level = 1 + round(254 * sighting.level)
            earlier = profile[index] or level
            difference = abs(level - earlier) / 255
            miss += difference / len(profiles)
            if difference < _AT_ODDS:  # or the profile would follow a change before the surprise had grown
                profile[index] = (3 * earlier + level + 2) // 4
        surprise = self.surprise + _SURPRISE_RATE * (miss - self.surprise)
        return moved.replace(profiles=tuple(map(bytes, profiles)), surprise=surprise)

    def unexplored(self) -> "Survey":
        """It still knows where the landmarks lie in the image."""
        return self.replace(profiles=(_UNSEEN, _UNSEEN), surprise=0)

    def fix(self) -> Fix | None:
        """None until both landmarks have been seen to come and go."""
        peaks = [peak for peak in map(_peak, self.profiles) if peak and peak.has_lower_edge and peak.has_upper_edge]
        if len(peaks) < 2 or not (self.has_seen_both and self.can_triangulate):
            return None
        rises = np.subtract([peak.height_deg for peak in peaks], self._heights_deg())
        rise_per_turn = [(-math.cos(bearing), math.sin(bearing)) for bearing in self.bearings]
        tilt_deg, twist_deg = np.linalg.solve(rise_per_turn, rises).tolist()
        return Fix(tilt_deg, min(max(twist_deg, -_MOST_TWIST_DEG), _MOST_TWIST_DEG))

    def tilt_to_explore(self, heading: int) -> int:
        """1 or −1, keeping the `heading` while there is more to see that way. 0 if there is nothing more to see."""
        peaks = [_peak(profile) for profile in self.profiles]
        # A landmark that has not shown at all is sought about the other or, failing that, about the first plane.
        middle_deg = next((peak.height_deg for peak in peaks if peak), 0)
        votes = []
        for profile, height, peak in zip(self.profiles, self._heights_deg(), peaks, strict=True):
            seen = _HEIGHTS_DEG[np.frombuffer(profile, np.uint8) > 0].tolist() or [height]
            peak = peak or _Peak(middle_deg, has_lower_edge=False, has_upper_edge=False)
            if not peak.has_lower_edge and peak.height_deg - min(seen) < _FARTHEST_DEG:
                votes.append(1)  # a positive tilt lowers the beam
            if not peak.has_upper_edge and max(seen) - peak.height_deg < _FARTHEST_DEG:
                votes.append(-1)
        return heading if heading in votes else max(votes, key=votes.count, default=0)

    def _heights_deg(self) -> list[float]:
        w, x, y, z = self.turned
        across = 2 * (x * y + w * z)
        down = 2 * (y * z - w * x)
        rises = (across * math.sin(bearing) + down * math.cos(bearing) for bearing in self.bearings)
        return [math.degrees(math.asin(min(max(rise, -1), 1))) for rise in rises]


def _peak(profile: bytes) -> _Peak | None:
    """The middle of the stretch in which the landmark is clearest, if it shows anywhere."""
    if max(profile) < 255 * _FAINTEST:
        return None
    stored = np.frombuffer(profile, np.uint8)
    seen = stored.nonzero()[0]
    heights = _HEIGHTS_DEG[seen[0] : seen[-1] + 1]
    levels = np.interp(heights, _HEIGHTS_DEG[seen], stored[seen])
    excess = np.maximum(levels - _FADED * levels.max(), 0)
    return _Peak(float(excess @ heights / excess.sum()), excess[0] == 0, excess[-1] == 0)
