"""Runs the landmarks model on a frame, and returns the outlines and measurements that a client sees."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from sonoguide.anatomy import ANATOMIES, UNKNOWN, Target
from sonoguide.anatomy.records import Anatomy
from sonoguide.imaging.crops import CroppedFrame
from sonoguide.messages import Landmarks, Outline
from sonoguide.step import measuring
from sonoguide.step.assessment import Assessment
from sonoguide.step.closer_look import shows_other_mode
from sonoguide.step.measuring import Marking
from sonoguide.step.models import Models
from sonoguide.step.scale import Scale
from sonoguide.step.second_opinion import reviewed, with_suggestion, without_plane
from sonoguide.step.segmentation import Segmentation

_OTHER_MODE = "The screen shows Doppler, M-mode or a 3D rendering, and the image beside those is not measured."


class Tracing(NamedTuple):
    """The outlines and calipers of the anatomy in one frame, in pixels."""

    assessment: Assessment  # after the segmenter's second opinion
    anatomy: Anatomy
    marking: Marking
    draw: Callable[[], list[Outline]] = list  # a frame that is only captured needs no outlines

    def landmarks(self, scale: Scale, target: Target, missing: list[str]) -> Landmarks:
        """Returns the tracing as a client sees it, with the lengths that this scale gives."""
        scoring = self.assessment.manifest.scoring
        measurements, withheld = measuring.measure(self.anatomy, self.marking, scale.pixel_size_mm, scoring, scale.note)
        if not self.anatomy.measurements:  # as on any other frame that has no lengths, the target's are withheld
            reason = measuring.mark(ANATOMIES[target], self.assessment.plane, None, scoring).reason
            withheld = measuring.withheld(ANATOMIES[target], str(reason))
        ratio, no_ratio = measuring.ratio_of(self.anatomy, self.marking, scoring)
        return Landmarks(
            outlines=self.draw(),
            missing=missing,
            head_circumference_mm=next((each.mm for each in measurements if each.name == "hc"), None),
            measurements=measurements,
            withheld=withheld,
            pixel_size_mm=scale.pixel_size_mm,
            scale=scale.source,
            cardiothoracic_ratio=ratio,
            cardiothoracic_ratio_withheld=no_ratio,
        )


def trace(models: Models, assessment: Assessment, target: Target, *, is_certain: bool = False) -> Tracing:
    """Outlines the anatomy on screen and places its calipers. If there is none, says why the target has no calipers.

    With `is_certain`, a person has named the plane, so it needs no second opinion and no evidence.
    """
    manifest = models.manifest
    anatomy = assessment.anatomy or ANATOMIES[target]
    label = assessment.plane.label
    if not is_certain and label != UNKNOWN and shows_other_mode(models, assessment):
        return Tracing(without_plane(assessment), ANATOMIES[target], Marking(reason=_OTHER_MODE))
    segmentation = segment(models, assessment.judged, anatomy) if anatomy.outline.name in assessment.visible else None
    if not is_certain and segmentation:
        assessment = reviewed(assessment, segmentation)
    elif not is_certain and not assessment.anatomy and label != UNKNOWN and label in manifest.contract.checked_planes:
        assessment = reviewed(assessment, _segment_once(models, assessment.judged, ()))
    if anatomy.outline.name not in assessment.visible:
        segmentation = None

    # A landmark is learnt only on the planes that show it, so it is not drawn on others.
    shown = {
        name for each in (anatomy.standard_plane, anatomy.plane(assessment.plane.label)) for name in each.landmarks
    }
    draw = partial(measuring.outlines_of, anatomy, assessment.visible & shown, segmentation) if segmentation else list
    marking = measuring.mark(anatomy, assessment.plane, segmentation, manifest.scoring)
    if marking.is_measured and not is_certain and (doubt := _doubt(anatomy, assessment)):
        marking = Marking(reason=doubt)
    return Tracing(assessment, anatomy, marking, draw)


def trace_still(models: Models, assessment: Assessment, target: Target) -> Tracing:
    """Traces a still. There is time to ask the segmenter about one in which the encoder finds nothing."""
    if assessment.subject == UNKNOWN and models.manifest.contract.checked_planes:
        suggested = with_suggestion(assessment, _segment_once(models, assessment.judged, ()))
        if suggested.subject != UNKNOWN and not shows_other_mode(models, assessment):
            anatomy = suggested.anatomy or ANATOMIES[target]
            return Tracing(suggested, anatomy, measuring.mark(anatomy, suggested.plane, None, models.manifest.scoring))
    return trace(models, assessment, target)


def segment(models: Models, cropped: CroppedFrame, anatomy: Anatomy) -> Segmentation:
    """Returns the masks of an anatomy's landmarks, averaged with those of a mirrored close-up if the release asks."""
    names = models.manifest.contract.anatomies[anatomy.name].landmarks
    first = _segment_once(models, cropped, names)
    if models.manifest.preparation.second_look and (closer := first.close_up(anatomy.outline)):
        # The model makes other errors in a mirror image, so the mean of the two is more accurate than either.
        return _segment_once(models, cropped._replace(crop=closer), names, mirrored=True).averaged_with(first)
    return first


def _doubt(anatomy: Anatomy, assessment: Assessment) -> str | None:
    """Says why the frame may be another view that only looks like the anatomy, if it may."""
    if "doubtful" in assessment.severities:
        return f"A closer check could not confirm that this is the {anatomy.name}, and not another view."
    lacking = [name for name in assessment.lacks(assessment.plane.label) if name in anatomy.evidence]
    return f"The {lacking[0]} is not seen, so this may be the wrong section of the {anatomy.name}." if lacking else None


def _segment_once(
    models: Models, cropped: CroppedFrame, landmarks: tuple[str, ...], *, mirrored: bool = False
) -> Segmentation:
    contract = models.manifest.contract
    frame = cropped.at(models.manifest.preparation.landmarks_size)
    across = slice(None, None, -1 if mirrored else 1)
    (outputs,) = models.run("landmarks", [{"frame": frame[:, across]}])
    masks = {name: outputs["masks"][contract.landmarks.index(name), :, across] for name in landmarks}
    planes = dict(zip(contract.checked_planes, outputs["planes"].tolist(), strict=True)) if "planes" in outputs else {}
    return Segmentation(cropped.crop, frame, masks, planes)
