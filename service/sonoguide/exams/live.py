"""The exam of a live scan, and a person's decisions on the frames that it has captured."""

import hashlib
from datetime import date

from sonoguide.anatomy import plane_in_words
from sonoguide.errors import Conflict, InvalidInput
from sonoguide.exams.biometry import without_doubtful_scales
from sonoguide.exams.corrections import check_label
from sonoguide.exams.dates import dating_of
from sonoguide.exams.summary import summarise
from sonoguide.messages import CaptureReview, Dates, Exam
from sonoguide.releases.manifest import Manifest
from sonoguide.step.capture import current_frames
from sonoguide.step.scale import Scale
from sonoguide.step.selection import credible
from sonoguide.step.state import ScanState

_LATE_SCALE = "The pixel size was given or corrected after the {} had been captured. Check that the zoom was the same."


def live_exam(state: ScanState, manifest: Manifest, dates: Dates) -> Exam:
    """Returns the exam of the frames that a scan has captured so far."""
    if dates.exam_date is None and (dates.lmp or dates.edd):
        dates = dates.model_copy(update={"exam_date": date.today()})
    captures = current_frames(state.captures, state.setup)
    frames = without_doubtful_scales(credible([each.kept for each in captures]))
    measured = [each for each in captures if each.kept.marking and each.kept.marking.calipers]
    late = dict.fromkeys(each.kept.subject for each in measured if each.later_mm and each.kept.scale.source == "given")
    notes = [_LATE_SCALE.format(" and the ".join(late))] if late else []
    notes += dict.fromkeys(frame.scale.note for frame in frames if frame.scale.note)
    findings = repr([(frame.label, frame.frame, round(frame.span)) for frame in frames])
    exam = summarise(frames, manifest, dating_of(dates), notes)
    return exam.model_copy(update={"id": hashlib.sha256(findings.encode()).hexdigest()[:12]})


def reviewed(state: ScanState, review: CaptureReview, manifest: Manifest) -> ScanState:
    """Returns the scan's state with one captured frame discarded, or kept for good."""
    label = review.label
    check_label(label, manifest, "`label`")
    captures = state.captures
    capture = captures.of(label)
    if capture is not None and review.sequence not in (None, capture.kept.frame.sequence):
        capture = None
    if review.action == "discard":
        if review.pixel_size_mm:
            raise InvalidInput("bad_request", "`pixel_size_mm` is for a frame that is kept.")
        if capture is None:  # it is gone already, as it is when a call is sent twice
            return state
        captures = captures.with_capture(label, None).replace(tried={}, discarded=(*captures.discarded, label))
        return state.replace(captures=captures)
    if capture is None:
        raise Conflict("no_capture", f"The scan holds no such frame of the {plane_in_words(label)} plane.")
    kept = capture.kept.replace(chosen=True, lasts=True)
    if review.pixel_size_mm:
        capture = capture.replace(later_mm=None)
        kept = kept.replace(scale=Scale(review.pixel_size_mm, "given"), rescaled=True)
    return state.replace(captures=captures.with_capture(label, capture.replace(kept=kept)))
