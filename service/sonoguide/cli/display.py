"""Formats steps and clips for the terminal."""

from collections.abc import Sequence
from itertools import groupby

from sonoguide.anatomy import ANATOMIES, MEASUREMENT_TITLES, Target
from sonoguide.exams.transcript import Transcript
from sonoguide.messages import Landmarks, Step
from sonoguide.reports.wording import RATIO_TITLE, advice, length_text, ratio_text, shown_distance_deg
from sonoguide.timing import STEPS_PER_SECOND

HEADER = f"{'time':>7}  {'plane':<22}  {'skill':>5}  {'off by':>6}  advice"
SCALE_SOURCES = {"file": "from the file", "ruler": "from its ruler", "given": "as given"}


def step_line(step: Step) -> str:
    """Returns one step as a row of the table under `HEADER`."""
    if step.plane is None or step.skill is None or step.probe is None or step.time_us is None:
        return "skipped"
    skill = "–" if step.skill.score is None else f"{step.skill.score:.2f}"
    distance_deg = shown_distance_deg(step.probe)
    distance = "–" if distance_deg is None else f"{distance_deg:.0f}°"
    return f"{step.time_us / 1e6:6.1f}s  {step.plane.label:<22}  {skill:>5}  {distance:>6}  {advice(step.probe)}"


def timeline(transcript: Transcript) -> str:
    """Returns a table of a clip's steps, with at most one row a second and about thirty rows."""
    last = len(transcript) - 1
    shown = (*range(0, last, max(STEPS_PER_SECOND, last // 30)), last)
    return "\n".join([HEADER, *(step_line(transcript[index]) for index in shown)])


def summary(transcript: Transcript, target: Target, targets: Sequence[Target]) -> str:
    """Lists the clip's planes, and each measurement or the reason why there is none. `targets` are the release's."""
    clip = transcript.summary
    steps = len(transcript)
    planes = ", ".join(f"{label} {_share(count / steps)}" for label, count in transcript.planes.most_common())
    lines = [*clip.notes, f"{steps} step{'s' * (steps > 1)}: {planes}."]
    if clip.skill is not None:
        windows = [
            f"{w.start_us / 1e6:.1f}–{w.end_us / 1e6:.1f} s ({w.score:.2f})" for w in clip.skill.best_windows[:3]
        ]
        lines.append(
            f"Skill {clip.skill.score:.2f}{'; best at ' + ', '.join(windows) if windows and steps > 1 else ''}."
        )
    if clip.best is None:
        titles = ", ".join(each.title.lower() for each in ANATOMIES[target].figures)
        lines.append(f"No frame shows the target, the {target}, well enough. Not measured: {titles}.")
    else:
        lines.append(f"The best frame is at {clip.best.time_us / 1e6:.1f} s.")
        lines += _findings(clip.best.landmarks) if clip.best.landmarks else []
    for name in targets:
        if name != target and transcript.planes.keys() & ANATOMIES[name].measured_planes:
            lines.append(f"To score and measure the {name}, give --target {name}.")
    return "\n".join(lines)


def _findings(landmarks: Landmarks) -> list[str]:
    lines = [f"Not seen in it: {', '.join(landmarks.missing)}."] if landmarks.missing else []
    for each in landmarks.measurements:
        lines.append(f"{length_text(each)}.")
    if landmarks.measurements and landmarks.scale:
        lines.append(f"A pixel is {landmarks.pixel_size_mm:.3g} mm, {SCALE_SOURCES[landmarks.scale]}.")
    if landmarks.cardiothoracic_ratio:
        lines.append(f"{ratio_text(landmarks.cardiothoracic_ratio)}.")
    elif landmarks.cardiothoracic_ratio_withheld:
        lines.append(f"Not measured: {RATIO_TITLE.lower()}. {landmarks.cardiothoracic_ratio_withheld}")
    for reason, withheld in groupby(landmarks.withheld, lambda each: each.reason):
        lines.append(f"Not measured: {', '.join(MEASUREMENT_TITLES[each.name].lower() for each in withheld)}. {reason}")
    return lines


def _share(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else "under 1%"
