"""Runs the landmarks model on a frame, and returns the outlines and measurements that a client sees."""

from typing import NamedTuple

from sonoguide.anatomy import ANATOMIES, Target
from sonoguide.anatomy.records import Anatomy
from sonoguide.imaging.crops import CroppedFrame
from sonoguide.messages import Landmarks, Outline
from sonoguide.releases.manifest import Scoring
from sonoguide.step import measuring
from sonoguide.step.assessment import Assessment
from sonoguide.step.measuring import Marking
from sonoguide.step.models import Models
from sonoguide.step.scale import Scale
from sonoguide.step.segmentation import Segmentation


class Tracing(NamedTuple):
    """The outlines and calipers of the anatomy in one frame, in pixels."""

    anatomy: Anatomy
    outlines: list[Outline]
    marking: Marking

    def landmarks(self, scale: Scale, missing: list[str], scoring: Scoring) -> Landmarks:
        """Returns the tracing as a client sees it, with the lengths that this scale gives."""
        measurements, withheld = measuring.measure(self.anatomy, self.marking, scale.pixel_size_mm, scoring, scale.note)
        return Landmarks(
            outlines=self.outlines,
            missing=missing,
            head_circumference_mm=next((each.mm for each in measurements if each.name == "hc"), None),
            measurements=measurements,
            withheld=withheld,
            pixel_size_mm=scale.pixel_size_mm,
            scale=scale.source,
        )


def trace(models: Models, assessment: Assessment, target: Target) -> Tracing:
    """Outlines the anatomy on screen and places its calipers. If there is none, says why the target has no calipers."""
    anatomy = assessment.anatomy or ANATOMIES[target]
    is_visible = anatomy.outline.name in assessment.visible
    segmentation = segment(models, assessment.judged, anatomy) if is_visible else None
    outlines = measuring.outlines_of(anatomy, assessment.visible, segmentation) if segmentation else []
    return Tracing(anatomy, outlines, measuring.mark(anatomy, assessment.plane, segmentation, models.manifest.scoring))


def find_landmarks(models: Models, assessment: Assessment, target: Target, scale: Scale) -> Landmarks:
    """Outlines and measures the anatomy on screen."""
    manifest = models.manifest
    return trace(models, assessment, target).landmarks(scale, assessment.missing(target, manifest), manifest.scoring)


def segment(models: Models, cropped: CroppedFrame, anatomy: Anatomy) -> Segmentation:
    """Returns the masks of an anatomy's landmarks, averaged with those of a mirrored close-up if the release asks."""
    first = _segment_once(models, cropped, anatomy)
    if models.manifest.preparation.second_look and (closer := first.close_up(anatomy.outline)):
        # The model makes other errors in a mirror image, so the mean of the two is more accurate than either.
        return _segment_once(models, cropped._replace(crop=closer), anatomy, mirrored=True).averaged_with(first)
    return first


def _segment_once(models: Models, cropped: CroppedFrame, anatomy: Anatomy, *, mirrored: bool = False) -> Segmentation:
    contract = models.manifest.contract
    frame = cropped.at(models.manifest.preparation.landmarks_size)
    across = slice(None, None, -1 if mirrored else 1)
    masks = models.run("landmarks", [{"frame": frame[:, across]}])[0]["masks"][..., across]
    own = {name: masks[contract.landmarks.index(name)] for name in contract.anatomies[anatomy.name].landmarks}
    return Segmentation(cropped.crop, frame, own)
