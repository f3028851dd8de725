"""Puts results into the words that the terminal, the video and the reports share."""

import math

from sonoguide.anatomy import MEASUREMENT_TITLES
from sonoguide.anatomy.thorax import CARDIOTHORACIC_RATIO
from sonoguide.messages import Measurement, Probe, ProbeStatus, Ratio

RATIO_TITLE = CARDIOTHORACIC_RATIO.title
MAX_CUE_PER_DISTANCE = 1.25  # a distance is rough, so a turn that is a little longer still agrees with it

_PLANE_TITLES = {"profile": "Facial profile"}  # where the label alone is unclear
_NO_ADVICE: dict[ProbeStatus, str] = {
    "ok": "none: no turn is known to help",
    "frozen": "none: the image is frozen",
    "unfamiliar_imagery": "none: the imagery is unfamiliar",
    "mirrored": "none: the image is mirrored; flip it left to right",
    "no_imu": "none: no IMU",
    "warming_up": "none: warming up",
    "sweep_needed": "none: the side is not known",
}


def advice(probe: Probe) -> str:
    """Returns a step's cue in words, such as "tilt away 5° (80% sure)", or why there is none."""
    if probe.cue is None:
        return _NO_ADVICE[probe.status]
    if probe.cue.direction is None:
        return probe.cue.manoeuvre
    purpose = "exploring, to see more" if probe.cue.explores else f"{probe.cue.confidence or 0:.0%} sure"
    return f"{probe.cue.manoeuvre} {probe.cue.direction} {probe.cue.degrees:.0f}° ({purpose})"


def shown_distance_deg(probe: Probe) -> float | None:
    """Returns the distance to show beside the cue, or None if it would contradict it.

    The distance is one frame's estimate, and the cue rests on the whole scan, so it is the distance that gives way.
    """
    cue, distance_deg = probe.cue, probe.distance_deg
    if cue is None or distance_deg is None:
        return distance_deg
    return None if cue.manoeuvre == "hold" or cue.degrees > MAX_CUE_PER_DISTANCE * distance_deg else distance_deg


def plane_title(label: str) -> str:
    """Returns a plane's name as a heading. A word that starts with a digit, such as 4ch, is an abbreviation."""
    words = [word.upper() if word[:1].isdigit() else word for word in label.split("_")]
    return _PLANE_TITLES.get(label) or " ".join([words[0][:1].upper() + words[0][1:], *words[1:]])


def weeks_and_days(days: float) -> str:
    """Returns a gestational age as clinics write it, such as "32 w 3 d"."""
    return "{} w {} d".format(*divmod(round(days), 7))


def percentile_text(percentile: float) -> str:
    """Returns a percentile as a whole number, or in words in the charts' tails, which are too uncertain for one."""
    return "under 1" if percentile < 1 else "over 99" if percentile > 99 else f"{percentile:.0f}"


def quality_text(quality: float) -> str:
    """Returns a plane's quality to two places. It is rounded down, so that a poor plane never reads 0.50."""
    return f"{math.floor(round(100 * quality, 6)) / 100:.2f}"


def length_text(length: Measurement) -> str:
    """Returns a length with its name, its convention and its interval, on one line."""
    interval = f"90% interval {length.low_mm:.1f}–{length.high_mm:.1f}"
    convention = f", {length.convention}" if length.convention else ""
    return f"{MEASUREMENT_TITLES[length.name]}{convention}: {length.mm:.1f} mm ({interval})"


def ratio_text(ratio: Ratio) -> str:
    """Returns the cardiothoracic ratio with its name and its interval, on one line."""
    return f"{RATIO_TITLE}: {ratio.value:.2f} (90% interval {ratio.low:.2f}–{ratio.high:.2f})"
