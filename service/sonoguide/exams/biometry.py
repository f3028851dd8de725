"""Takes an anatomy's lengths or ratio from its best frame, and checks the scales that they rest on."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sonoguide.anatomy import anatomy_of
from sonoguide.anatomy.records import Anatomy
from sonoguide.exams import growth
from sonoguide.messages import ExamMeasurement, Measurement, Ratio, Withheld
from sonoguide.releases.manifest import Scoring
from sonoguide.step import measuring
from sonoguide.step.scale import Scale
from sonoguide.step.selection import KeptFrame, best_frame, contenders

MAX_DIFFERENCE = 3  # between two frames of one fetus, in standard deviations of two sonographers' difference

_SCALE_IN_DOUBT = (
    "No fetus has the size that this pixel size, {:.3g} mm, gives to the {}, so it is not used for any frame. "
    "Check the pixel size."
)
_IMPOSSIBLE_BY_HAND = "No fetus has the size that the corrected calipers give. Check them, and the pixel size."

_NOT_OUTLINED = measuring.Marking(reason="The frame was not outlined.")


class Biometry(NamedTuple):
    """One anatomy's lengths."""

    measurements: list[ExamMeasurement]
    withheld: list[Withheld]
    notes: list[str]
    best: KeptFrame | None = None


def without_doubtful_scales(frames: Sequence[KeptFrame]) -> list[KeptFrame]:
    """Takes away each scale that gives a length which no fetus has, from every frame that shares it.

    The outline is blamed instead if a frame of the same anatomy, at least as good, has a possible length by that scale.
    """
    impossible = [frame for frame in frames if not _is_possible(frame)]
    blamed = [
        frame
        for frame in impossible
        if not frame.is_corrected and not any(_vouches_for(other, frame) for other in frames)
    ]

    def checked(frame: KeptFrame) -> KeptFrame:
        cause = next((each for each in blamed if _share_scale(frame, each) and not frame.rescaled), None)
        if cause is not None:
            return frame.replace(scale=Scale(note=_SCALE_IN_DOUBT.format(cause.scale.pixel_size_mm, cause.subject)))
        if _is_possible(frame):
            return frame
        is_by_hand = frame.marking is not None and any(each.by_hand for each in frame.marking.calipers)
        return frame.replace(scale=Scale(note=_IMPOSSIBLE_BY_HAND if is_by_hand else measuring.IMPOSSIBLE))

    return list(map(checked, frames))


def biometry_of(anatomy: Anatomy, frames: Sequence[KeptFrame], age_days: int | None, scoring: Scoring) -> Biometry:
    """Returns the lengths of one fetus's anatomy. `frames` are all of that anatomy's frames."""
    if not frames:
        return Biometry([], measuring.withheld(anatomy, f"No frame shows the {anatomy.name}."), [])
    best = best_frame(frames)
    measurements = []
    withheld = []
    for kind in anatomy.measurements:
        rivals = contenders(frames, kind.name)
        # All the lengths are from one frame, unless a person measured one of them on another.
        frame = best if best in rivals or not rivals else best_frame(frames, kind.name)
        lengths, absent = lengths_on(frame, scoring)
        measurements += [_in_exam(each, frame, len(rivals), age_days) for each in lengths if each.name == kind.name]
        withheld += [each for each in absent if each.name == kind.name]
    return Biometry(measurements, withheld, list(_notes(anatomy, frames, best)), best)


def lengths_on(frame: KeptFrame, scoring: Scoring) -> tuple[list[Measurement], list[Withheld]]:
    """Returns one frame's own lengths, and the reason for each that is absent."""
    if (anatomy := anatomy_of(frame.label)) is None or frame.marking is None:
        return [], []
    return measuring.measure(anatomy, frame.marking, frame.scale.pixel_size_mm, scoring, frame.scale.note)


def ratio_on(frame: KeptFrame, scoring: Scoring) -> tuple[Ratio | None, str | None]:
    """Returns one frame's own ratio, or the reason why it is absent. Both are None if its anatomy has no ratio."""
    anatomy = anatomy_of(frame.label)
    return measuring.ratio_of(anatomy, frame.marking or _NOT_OUTLINED, scoring) if anatomy else (None, None)


def numbered(clips: Iterable[int | None]) -> str:
    """Returns files' positions as people count them, from 1: "file 3" or "files 1, 2"."""
    numbers = sorted({clip + 1 for clip in clips if clip is not None})
    return f"file{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))}" if numbers else "another frame"


def _notes(anatomy: Anatomy, frames: Sequence[KeptFrame], best: KeptFrame) -> Iterable[str]:
    kind = anatomy.main_length
    mm = best.mm(kind.name) if kind else None
    if not (mm or (best.marking and best.marking.ratio)):
        return
    if not best.is_good and not (kind and best.is_by_hand(kind.name)):
        good = [each for each in frames if each.is_good and each.label in anatomy.measured_planes]
        if best.chosen:
            yield f"The frame of the {anatomy.name} that was chosen is poor."
        elif good:
            where = numbered(each.frame.clip for each in good)
            what = "length" if kind else "ratio"
            yield f"The {anatomy.name} was measured on a poor frame, since the better view in {where} gives no {what}."
        else:
            yield f"No frame of the {anatomy.name} is good, so it was measured on the best of the poor ones."
    if not (kind and mm):
        return
    limit = MAX_DIFFERENCE * kind.reproducibility
    if strays := [each for each in frames if abs(math.log((each.mm(kind.name) or mm) / mm)) > limit]:
        where = numbered(each.frame.clip for each in strays)
        if best.is_bone and all((each.mm(kind.name) or mm) < mm for each in strays):
            yield f"The bone in {where} is shorter, and was not used. It may be cut obliquely, or be another bone."
        else:
            yield f"The {anatomy.name} in {where} is of another size, and was not used. Check its scale and its fetus."


def _in_exam(length: Measurement, frame: KeptFrame, rivals: int, age_days: int | None) -> ExamMeasurement:
    middle, low, high = (
        growth.percentile(length.name, mm, age_days) for mm in (length.mm, length.low_mm, length.high_mm)
    )
    return ExamMeasurement(
        **dict(length),
        percentile=middle,
        percentile_low=low,
        percentile_high=high,
        frame=frame.frame,
        frames=rivals,
        pixel_size_mm=frame.scale.pixel_size_mm,
        scale=frame.scale.source,
        corrected=frame.rescaled or frame.is_by_hand(length.name),
    )


def _is_possible(frame: KeptFrame) -> bool:
    anatomy = anatomy_of(frame.label)
    size = frame.scale.pixel_size_mm
    return not (anatomy and size and frame.marking and frame.marking.calipers) or measuring.is_possible(
        anatomy, frame.marking, size
    )


def _vouches_for(other: KeptFrame, frame: KeptFrame) -> bool:
    is_peer = other.subject == frame.subject and other.rank.is_measured and other.is_good >= frame.is_good
    return is_peer and _share_scale(other, frame) and _is_possible(other)


def _share_scale(first: KeptFrame, second: KeptFrame) -> bool:
    sizes = first.scale.pixel_size_mm or 0, second.scale.pixel_size_mm or 0
    return first.scale.source == second.scale.source and math.isclose(*sizes, rel_tol=0.002)
