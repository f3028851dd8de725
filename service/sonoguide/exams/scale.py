"""Splits a clip into stretches at each change of zoom, and gives each frame the scale that is true of it."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass

from sonoguide.arrays import Pixels
from sonoguide.imaging.crops import Crop, CroppedFrame
from sonoguide.imaging.geometry import Geometry
from sonoguide.imaging.motion import THUMBNAIL, find_zoom
from sonoguide.imaging.ruler import Ruler, find_ruler
from sonoguide.messages import Region
from sonoguide.step.assessment import Assessment
from sonoguide.step.scale import Given, Scale, agrees, reconcile


@dataclass
class _Stretch:
    """A part of a clip in which no change of zoom was seen."""

    start_us: int
    ruler: Ruler | None  # of its first frame
    is_measurable: bool = False  # it shows a plane on which lengths are measured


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
        self.with_ruler: set[int] = set()  # the times of the frames in which `at` has found a ruler
        self._geometry = geometry
        self._region = region.corners if region else None
        self._note = note
        self._is_still = is_still
        self._stretches: list[_Stretch] = []
        self._first_change: str | None = None
        self._reference: tuple[Crop, Pixels] | None = None  # an earlier step's crop, and its thumbnail
        self._was_measurable = False  # the last step

    @property
    def stretch_count(self) -> int:
        """The number of stretches so far."""
        return len(self._stretches)

    def update(self, assessment: Assessment, time_us: int) -> None:
        """Starts a new stretch if the zoom or the frame's size has changed. Call it with each step, in order."""
        if self._is_still:
            return
        change = self._find_change(assessment.cropped, time_us)
        if change or not self._stretches:
            self._first_change = self._first_change or change
            self._stretches.append(_Stretch(time_us, find_ruler(assessment.cropped.pixels, self._region)))
        anatomy = assessment.anatomy
        is_measurable = anatomy is not None and assessment.plane.label in anatomy.measured_planes
        # A plane that is zoomed until the models no longer know it is still that plane.
        self._stretches[-1].is_measurable |= is_measurable or (bool(change) and self._was_measurable)
        self._was_measurable = is_measurable

    def at(self, pixels: Pixels, time_us: int) -> Scale:
        """Returns the scale of one whole frame of the clip, and adds its note to the clip's notes."""
        if ruler := find_ruler(pixels, self._region):
            self.with_ruler.add(time_us)
        given = self.given
        is_stated_by_frame = bool(self._geometry.changes)
        if is_stated_by_frame and given and given.priority == "override":
            given = given._replace(priority="single")
        scale = reconcile(given, ruler, self._geometry.at(time_us))
        if self._stretches and (scale.source == "given" or (scale.source == "file" and not is_stated_by_frame)):
            scale = self._checked(scale, ruler, time_us)
        if scale.note:
            self._note(scale.note)
        return scale

    def corrected(self, size_mm: float, pixels: Pixels, time_us: int, *, is_for_whole_clip: bool) -> Scale:
        """Returns the scale that a person set for a frame. Its note says what disagrees with it."""
        scale = reconcile(Given(size_mm, "correction"), find_ruler(pixels, self._region), self._geometry.at(time_us))
        if is_for_whole_clip and self._first_change and not scale.note:
            return scale._replace(note=f"{self._first_change}, but the corrected size is used for the whole clip.")
        return scale

    def _find_change(self, cropped: CroppedFrame, time_us: int) -> str | None:
        """Registers a frame to the reference, and says in words how it has changed in size, if it has."""
        pixels, crop = cropped
        change = None
        if self._reference and self._reference[0].frame != crop.frame:
            change = f"The frames change size at {time_us / 1e6:.1f} s"
        elif self._reference:
            earlier_crop, thumbnail = self._reference
            zoom = find_zoom(thumbnail, earlier_crop.prepare(pixels, THUMBNAIL))
            if zoom == 1:  # the reference stays, so that a slow zoom adds up
                return None
            change = f"The zoom changes at {time_us / 1e6:.1f} s" if zoom else None
        self._reference = crop, crop.prepare(pixels, THUMBNAIL)
        return change

    def _checked(self, stated: Scale, ruler: Ruler | None, time_us: int) -> Scale:
        """Returns a stated scale only if it is true of this frame. One size cannot be true of every zoom."""
        assert stated.pixel_size_mm is not None
        index = max(bisect_right(self._stretches, time_us, key=lambda stretch: stretch.start_us) - 1, 0)
        size = stated.pixel_size_mm
        rulers = [each.readings_mm for each in (ruler, *(stretch.ruler for stretch in self._stretches)) if each]
        own = ruler.readings_mm if ruler else ()
        # A zoom between two views cannot be registered, but their rulers show it.
        if not self._first_change and all(any(agrees(mm, other) for mm in rulers[0]) for other in rulers):
            # If this frame's ruler is hidden, the first frame's can still show that the size is wrong.
            return stated._replace(note=stated.note or self._disagreement(stated, self._stretches[0].ruler))
        change = self._first_change or "The zoom changes"

        # A ruler with several readings cannot tell a zoom of two from none.
        fits_another_zoom = any(agrees(size, other) and not all(agrees(mm, own) for mm in other) for other in rulers)
        if agrees(size, own) and (len(own) == 1 or not fits_another_zoom):
            return stated
        if len(own) == 1:
            note = f"{change}, so each part that the stated pixel size does not fit is measured by its own ruler."
            return Scale(own[0], "ruler", note)
        # A size is given for measuring, so it is of the start if nothing later can be measured.
        is_alone = index == 0 and not any(stretch.is_measurable for stretch in self._stretches[1:])
        if stated.source == "given" and is_alone and not rulers:
            return stated._replace(note=f"{change}, so the given pixel size is used only before that.")
        return Scale(note=f"{change}, and no ruler shows which part the pixel size is true of. Cut the clip there.")

    def _disagreement(self, stated: Scale, ruler: Ruler | None) -> str | None:
        given = self.given._replace(priority="correction") if self.given and stated.source == "given" else None
        return reconcile(given, ruler, self._geometry).note
