"""Steps and clips as a person reads them."""

from sonoguide.messages import Clip, Probe, ProbeStatus, Step
from sonoguide.vocabulary import STEPS_PER_SECOND

HEADER = f"{'time':>7}  {'plane':<22}  {'skill':>5}  {'off by':>6}  advice"

_WITHHELD: dict[ProbeStatus, str] = {
    "frozen": "none: the image is frozen",
    "unfamiliar_imagery": "none: the imagery is unfamiliar",
    "no_imu": "none: no IMU",
    "warming_up": "none: warming up",
    "sweep_needed": "sweep a little",
}


def step_line(step: Step) -> str:
    if step.plane is None or step.skill is None or step.probe is None or step.time_us is None:
        return "skipped"
    skill = "–" if step.skill.score is None else f"{step.skill.score:.2f}"
    distance = "–" if step.probe.distance_deg is None else f"{step.probe.distance_deg:.0f}°"
    return f"{step.time_us / 1e6:6.1f}s  {step.plane.label:<22}  {skill:>5}  {distance:>6}  {_advice(step.probe)}"


def clip_summary(clip: Clip) -> str:
    """At most a line a second, and about a screenful."""
    stride = max(STEPS_PER_SECOND, len(clip.steps) // 30)
    lines = [HEADER, *map(step_line, [*clip.steps[:-1:stride], clip.steps[-1]]), ""]
    count = f"{len(clip.steps)} step{'s' * (len(clip.steps) > 1)}."
    if clip.best is None:
        return "\n".join([*lines, f"{count} No frame shows the target."])
    lines.append(f"{count} The best frame is at {clip.best.time_us / 1e6:.1f} s.")
    if clip.best.landmarks is not None and clip.best.landmarks.missing:
        lines.append(f"Not seen in it: {', '.join(clip.best.landmarks.missing)}.")
    if clip.best.head_circumference_mm is not None:
        lines.append(f"Head circumference: {clip.best.head_circumference_mm:.1f} mm.")
    return "\n".join(lines)


def _advice(probe: Probe) -> str:
    if probe.status != "ok" or probe.cue is None:
        return _WITHHELD[probe.status]
    if probe.cue.manoeuvre == "hold":
        return "hold"
    return f"{probe.cue.manoeuvre} {probe.cue.direction} {probe.cue.degrees:.0f}° ({probe.cue.confidence:.0%} sure)"
