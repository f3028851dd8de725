"""Steps and clips as a person reads them."""

from collections import Counter

from sonoguide.exams.transcript import Transcript
from sonoguide.messages import Step
from sonoguide.reports.wording import advice
from sonoguide.timing import STEPS_PER_SECOND

HEADER = f"{'time':>7}  {'plane':<22}  {'skill':>5}  {'off by':>6}  advice"


def step_line(step: Step) -> str:
    if step.plane is None or step.skill is None or step.probe is None or step.time_us is None:
        return "skipped"
    skill = "–" if step.skill.score is None else f"{step.skill.score:.2f}"
    distance = "–" if step.probe.distance_deg is None else f"{step.probe.distance_deg:.0f}°"
    return f"{step.time_us / 1e6:6.1f}s  {step.plane.label:<22}  {skill:>5}  {distance:>6}  {advice(step.probe)}"


def timeline(transcript: Transcript) -> str:
    """At most a line a second, and about a screenful."""
    last = len(transcript) - 1
    shown = (*range(0, last, max(STEPS_PER_SECOND, last // 30)), last)
    return "\n".join([HEADER, *(step_line(transcript[index]) for index in shown)])


def summary(transcript: Transcript) -> str:
    clip = transcript.summary
    steps = len(transcript)
    labels = Counter(plane.label for index in range(steps) if (plane := transcript[index].plane))
    planes = ", ".join(f"{label} {count / steps:.0%}" for label, count in labels.most_common(3))
    lines = [*clip.notes, f"{steps} step{'s' * (steps > 1)}: {planes}."]
    if clip.skill is not None:
        windows = [
            f"{w.start_us / 1e6:.1f}–{w.end_us / 1e6:.1f} s ({w.score:.2f})" for w in clip.skill.best_windows[:3]
        ]
        lines.append(
            f"Skill {clip.skill.score:.2f}{'; best at ' + ', '.join(windows) if windows and steps > 1 else ''}."
        )
    if clip.best is None:
        return "\n".join([*lines, "No frame shows the target."])
    lines.append(f"The best frame is at {clip.best.time_us / 1e6:.1f} s.")
    if clip.best.landmarks is not None and clip.best.landmarks.missing:
        lines.append(f"Not seen in it: {', '.join(clip.best.landmarks.missing)}.")
    if clip.best.head_circumference_mm is not None:
        lines.append(f"Head circumference: {clip.best.head_circumference_mm:.1f} mm.")
    return "\n".join(lines)
