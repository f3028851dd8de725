"""Advice in words."""

from sonoguide.anatomy import MEASUREMENT_TITLES
from sonoguide.messages import Measurement, Probe, ProbeStatus

_WITHHELD: dict[ProbeStatus, str] = {
    "frozen": "none: the image is frozen",
    "unfamiliar_imagery": "none: the imagery is unfamiliar",
    "no_imu": "none: no IMU",
    "warming_up": "none: warming up",
    "sweep_needed": "sweep a little",
}


def advice(probe: Probe) -> str:
    if probe.cue is None or probe.cue.manoeuvre == "sweep":
        return _WITHHELD["sweep_needed" if probe.cue else probe.status]
    if probe.cue.manoeuvre == "hold":
        return "hold"
    confidence = probe.cue.confidence or 0
    purpose = f"{confidence:.0%} sure" if confidence > 0.5 else "to see more"
    return f"{probe.cue.manoeuvre} {probe.cue.direction} {probe.cue.degrees:.0f}° ({purpose})"


def plane_title(label: str) -> str:
    """As a heading. A label that starts with a digit, such as 4ch, is an abbreviation."""
    words = [word.upper() if word[:1].isdigit() else word for word in label.split("_")]
    return " ".join([words[0][:1].upper() + words[0][1:], *words[1:]])


def weeks_and_days(days: float) -> str:
    return "{} w {} d".format(*divmod(round(days), 7))


def percentile_text(percentile: float) -> str:
    """The charts' tails are too uncertain for a figure."""
    return "under 1" if percentile < 1 else "over 99" if percentile > 99 else f"{percentile:.0f}"


def length_text(length: Measurement) -> str:
    interval = f"90% interval {length.low_mm:.1f}–{length.high_mm:.1f}"
    return f"{MEASUREMENT_TITLES[length.name]}: {length.mm:.1f} mm ({interval})"
