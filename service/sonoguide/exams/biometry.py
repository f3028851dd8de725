"""One figure for each measurement, from all the frames that gave one."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, median, median_low
from typing import NamedTuple

from sonoguide.anatomy.records import Anatomy
from sonoguide.messages import ExamMeasurement, Measurement, Withheld
from sonoguide.step.capture import KeptFrame
from sonoguide.step.measuring import withheld

_MAX_COMBINED = 5
_AGREEMENT = 3  # half-widths of a length's own interval
_MAX_STRAYS = 1 / 3  # of the files


class Biometry(NamedTuple):
    measurements: list[ExamMeasurement]
    withheld: list[Withheld]
    notes: list[str]
    is_contradictory: bool = False  # the frames cannot be of one fetus


def combine(anatomy: Anatomy, frames: Sequence[KeptFrame]) -> Biometry:
    """`frames` are all of the anatomy's planes, best first. Poor frames count only where there is no good one."""
    measured = [frame for frame in frames if frame.measurements]
    if not measured:
        allowed = [frame for frame in frames if frame.label in anatomy.measured_planes]
        reasons = [list(frame.withheld) for frame in (*allowed, *frames) if frame.withheld]
        return Biometry([], reasons[0] if reasons else withheld(anatomy, f"No frame shows the {anatomy.name}."), [])

    agreeing = _agreeing(measured)
    files, agreeing_files = ({frame.frame.clip for frame in group} for group in (measured, agreeing))
    if len(files - agreeing_files) > _MAX_STRAYS * len(files):
        reason = (
            f"The frames of the {anatomy.name} differ too much to be of one fetus. Check the files and their scales."
        )
        return Biometry([], withheld(anatomy, reason), [], is_contradictory=True)
    notes = []
    if strays := len(files - agreeing_files):
        notes.append(f"The {anatomy.name} in {strays} of {len(files)} files is of another size, and was left out.")
    used = ([frame for frame in agreeing if frame.is_good] or agreeing)[:_MAX_COMBINED]
    if not used[0].is_good:
        notes.append(f"No frame of the {anatomy.name} is good, so it was measured on poor ones.")
    columns = zip(*(frame.measurements for frame in used), strict=True)
    return Biometry([_combined(column, used[0]) for column in columns], [], notes)


def _agreeing(frames: Sequence[KeptFrame]) -> list[KeptFrame]:
    """Those near the usual size. Each file has one vote on that, however long it is."""
    by_file = defaultdict(list)
    for frame in frames:
        by_file[frame.frame.clip].append(frame.measurements[0].mm)
    usual = median_low(median_low(sizes) for sizes in by_file.values())
    return [
        frame for frame in frames if abs((first := frame.measurements[0]).mm - usual) <= _AGREEMENT * _margin(first)
    ]


def _combined(lengths: Sequence[Measurement], best: KeptFrame) -> ExamMeasurement:
    """Frames of one scan share their bias, so more of them do not narrow the interval. Their spread can widen it."""
    mm = fmean(length.mm for length in lengths)
    margin = max(fmean(map(_margin, lengths)), 2 * median(abs(length.mm - mm) for length in lengths))
    return ExamMeasurement(
        name=lengths[0].name,
        mm=mm,
        low_mm=mm - margin,
        high_mm=mm + margin,
        calipers=lengths[0].calipers,
        frame=best.frame,
        frames=len(lengths),
    )


def _margin(length: Measurement) -> float:
    return length.high_mm - length.mm
