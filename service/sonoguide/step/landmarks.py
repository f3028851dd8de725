"""Runs the landmarks model on a frame, and returns the outlines and measurements that a client sees."""

from sonoguide.anatomy import ANATOMIES, Target
from sonoguide.anatomy.records import Anatomy
from sonoguide.imaging.crops import CroppedFrame
from sonoguide.messages import Landmarks
from sonoguide.step import measuring
from sonoguide.step.assessment import Assessment
from sonoguide.step.measuring import PixelSize
from sonoguide.step.models import Models
from sonoguide.step.segmentation import Segmentation


def find_landmarks(models: Models, assessment: Assessment, target: Target, pixel_size: PixelSize | None) -> Landmarks:
    """Outlines and measures the anatomy on screen. If there is none, says why the target is not measured."""
    anatomy = assessment.anatomy or ANATOMIES[target]
    is_visible = anatomy.outline.name in assessment.visible
    segmentation = segment(models, assessment.cropped, anatomy) if is_visible else None
    measurements, withheld = measuring.measure(
        anatomy, assessment.plane, segmentation, pixel_size, models.manifest.scoring
    )
    return Landmarks(
        outlines=measuring.outlines_of(anatomy, assessment.visible, segmentation) if segmentation else [],
        missing=assessment.missing(target, models.manifest),
        head_circumference_mm=next((each.mm for each in measurements if each.name == "hc"), None),
        measurements=measurements,
        withheld=withheld,
    )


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
