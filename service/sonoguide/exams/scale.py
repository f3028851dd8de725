"""The size of a clip's pixels in millimetres, and whether it can be trusted."""

from collections.abc import Callable

from sonoguide.anatomy import Target
from sonoguide.exams.zoom import ZoomWatch
from sonoguide.imaging.geometry import Geometry
from sonoguide.messages import Landmarks, Withheld
from sonoguide.step.assessment import Assessment
from sonoguide.step.landmarks import find_landmarks
from sonoguide.step.measuring import NO_SCALE
from sonoguide.step.models import Models

_OWN_SCALES = "The screen's panes have different scales, so each keeps its own, and the given pixel size is not used."
_RESIZED = "The frames change size, so one pixel size cannot be true of the whole clip. Cut the clip there."


class ClipScale:
    """The scale of one pane of a clip. Pass it every step before measuring, or a change of zoom goes unseen."""

    def __init__(
        self, geometry: Geometry, given_mm: float | None, note: Callable[[str], None], *, is_still: bool
    ) -> None:
        self._overridable = geometry.overridable
        self._note = note
        self._is_still = is_still
        self.pixel_size_mm = (geometry.overridable and given_mm) or geometry.pixel_size_mm
        if given_mm and self.pixel_size_mm and not geometry.overridable:
            note(_OWN_SCALES)
        self.doubt = None if self.pixel_size_mm else geometry.doubt  # why the scale cannot be trusted
        if self.doubt:
            note(self.doubt)
        self._frame_size: tuple[int, int] | None = None
        self._zoom = ZoomWatch()

    def fall_back_on(self, pixel_size_mm: float, *, despite_doubt: bool) -> None:
        """Gives a scale to a file that states none, or whose own is in doubt. Call it before the first frame."""
        if not self.pixel_size_mm and (despite_doubt or not self.doubt) and self._overridable:
            self.pixel_size_mm = pixel_size_mm
            self.doubt = None

    def update(self, models: Models, assessment: Assessment, time_us: int) -> None:
        """Looks for a change of zoom or of frame size. Call it with each step's assessment, in order."""
        frame_size = assessment.cropped.crop.frame
        self._frame_size = self._frame_size or frame_size
        if not self.pixel_size_mm or self.doubt or self._is_still:
            return
        self.doubt = _RESIZED if frame_size != self._frame_size else self._zoom.change(models, assessment, time_us)
        if self.doubt:
            self._note(self.doubt)

    def measure(self, models: Models, assessment: Assessment, target: Target) -> Landmarks:
        """Returns a step's outlines and lengths. With no scale, the lengths are withheld with the reason.

        If the scale changes, nothing tells which part the stated one is true of, so no frame has one.
        """
        size = self.pixel_size_mm
        if self.doubt or not size:
            return with_reason(find_landmarks(models, assessment, target, None), self.doubt or NO_SCALE)
        return find_landmarks(models, assessment, target, (size, size))


def with_reason(landmarks: Landmarks, reason: str) -> Landmarks:
    """Says why landmarks that were found without a pixel size had none."""
    withheld = [Withheld(name=w.name, reason=reason) if w.reason == NO_SCALE else w for w in landmarks.withheld]
    return landmarks.model_copy(update={"withheld": withheld})
