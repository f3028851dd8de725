"""The exam of a live scan, and a person's decisions on the frames that it has captured."""

import hashlib
from collections.abc import Sequence
from datetime import date

from sonoguide.anatomy import plane_in_words
from sonoguide.errors import Conflict, InvalidInput
from sonoguide.exams.biometry import without_doubtful_scales
from sonoguide.exams.corrections import check_label
from sonoguide.exams.dates import dating_of
from sonoguide.exams.summary import summarise
from sonoguide.messages import CaptureReview, Dates, Exam
from sonoguide.releases.manifest import Manifest
from sonoguide.step.capture import Capture, current_frames
from sonoguide.step.scale import Given, reconcile
from sonoguide.step.selection import credible
from sonoguide.step.state import ScanState


def live_exam(state: ScanState, manifest: Manifest, dates: Dates) -> Exam:
    """Returns the exam of the frames that a scan has captured so far."""
    if dates.exam_date is None and (dates.lmp or dates.edd):
        dates = dates.model_copy(update={"exam_date": date.today()})
    captures = current_frames(state.captures, state.setup)
    frames = without_doubtful_scales(credible([each.kept for each in captures]))
    notes = _on_given_sizes(captures, state.setup.pixel_size_mm)
    notes += dict.fromkeys(
        f"{x.subject.capitalize()}: {x.scale.note}" for x in frames if x.scale.note and x.main_length
    )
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
        kept = kept.replace(scale=reconcile(Given(review.pixel_size_mm, "correction"), capture.ruler), rescaled=True)
    return state.replace(captures=captures.with_capture(label, capture.replace(kept=kept)))


def _on_given_sizes(captures: Sequence[Capture], setup_mm: float | None) -> list[str]:
    """Returns a note on each assumption that was made when the setup's pixel size changed."""
    measured = [x for x in captures if x.kept.rank.has_scale and x.kept.scale.source == "given" and not x.kept.rescaled]
    later = [each for each in measured if each.later_mm]
    earlier = [x for x in measured if x.given and x.given.priority == "shared" and setup_mm not in (None, x.given_mm)]
    notes = []
    if later:
        notes.append(f"The pixel size was given after the capture of the {_subjects(later)}. Check the zoom.")
    if earlier:
        notes.append(
            f"The pixel size has changed since the capture of the {_subjects(earlier)}, which was taken for a "
            "change of zoom. If it was a correction, keep the capture with its `pixel_size_mm`."
        )
    return notes


def _subjects(captures: Sequence[Capture]) -> str:
    return " and the ".join(dict.fromkeys(each.kept.subject for each in captures))
