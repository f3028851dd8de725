"""Advice in words."""

from sonoguide.messages import Probe, ProbeStatus

_WITHHELD: dict[ProbeStatus, str] = {
    "frozen": "none: the image is frozen",
    "unfamiliar_imagery": "none: the imagery is unfamiliar",
    "no_imu": "none: no IMU",
    "warming_up": "none: warming up",
    "sweep_needed": "sweep a little",
}


def advice(probe: Probe) -> str:
    if probe.status != "ok" or probe.cue is None:
        return _WITHHELD[probe.status]
    if probe.cue.manoeuvre == "hold":
        return "hold"
    return f"{probe.cue.manoeuvre} {probe.cue.direction} {probe.cue.degrees:.0f}° ({probe.cue.confidence:.0%} sure)"
