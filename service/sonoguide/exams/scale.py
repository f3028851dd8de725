"""Follows the scale through a clip, whose zoom may change."""

from collections.abc import Callable

from sonoguide.anatomy import Target
from sonoguide.arrays import Pixels
from sonoguide.exams.zoom import ZoomWatch
from sonoguide.imaging.geometry import Geometry
from sonoguide.imaging.ruler import find_ruler
from sonoguide.messages import Landmarks, Region
from sonoguide.step.assessment import Assessment
from sonoguide.step.landmarks import find_landmarks
from sonoguide.step.models import Models
from sonoguide.step.scale import Given, Scale, reconcile
from sonoguide.step.scale import with_reason as with_reason

_RESIZED = "The frames change size, so one pixel size cannot be true of the whole clip. Cut the clip there."


class ClipScale:
    """The scale of one pane of a clip. Pass every step to `update` before you ask for the scale of any frame."""

    def __init__(
        self,
        geometry: Geometry,
        given: Given | None,
        region: Region | None,
        note: Callable[[str], None],
        *,
        is_still: bool,
    ) -> None:
        self.given = given
        self._geometry = geometry
        self._region = region.corners if region else None
        self._note = note
        self._is_still = is_still
        self._change: str | None = None
        self._frame_size: tuple[int, int] | None = None
        self._zoom = ZoomWatch()

    @property
    def pixel_size_mm(self) -> float | None:
        """Returns the size that the file or the user states, before any frame is seen."""
        return reconcile(self.given, None, self._geometry).pixel_size_mm

    @property
    def doubt(self) -> str | None:
        """Returns why the stated size cannot be trusted."""
        return self._change or (None if self.pixel_size_mm else self._geometry.doubt)

    def fall_back_on(self, pixel_size_mm: float, *, despite_doubt: bool) -> None:
        """Gives a scale to a file that states none, or whose own is in doubt."""
        self.given = Given(pixel_size_mm, "single" if despite_doubt else "shared")

    def update(self, models: Models, assessment: Assessment, time_us: int) -> None:
        """Looks for a change of zoom or of frame size. Call it with each step's assessment, in order."""
        frame_size = assessment.cropped.crop.frame
        self._frame_size = self._frame_size or frame_size
        if self.pixel_size_mm and not self._change and not self._is_still:
            resized = frame_size != self._frame_size
            self._change = _RESIZED if resized else self._zoom.change(models, assessment, time_us)

    def at(self, pixels: Pixels, time_us: int) -> Scale:
        """Returns the scale of one whole frame of the clip, and adds its note to the clip's notes."""
        scale = reconcile(self.given, find_ruler(pixels, self._region), self._geometry)
        if self._change and not (self.given and self.given.priority == "correction"):
            scale = Scale(note=self._change)
        if scale.note:
            self._note(scale.note)
        return scale

    def measure(self, models: Models, assessment: Assessment, target: Target) -> Landmarks:
        """Returns a step's outlines and lengths. With no scale, the lengths are withheld with the reason."""
        scale = self.at(assessment.cropped.pixels, 0)
        return scale.explain(find_landmarks(models, assessment, target, scale.pixel_size))
