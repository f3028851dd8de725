"""Which frames are worth keeping for an exam."""

from collections.abc import Sequence

from sonoguide.anatomy import DEFAULT_TARGET, UNKNOWN
from sonoguide.messages import Fault, FrameReference, Landmarks, Measurement, Withheld
from sonoguide.records import StateRecord
from sonoguide.releases.manifest import Manifest
from sonoguide.step import faults, measuring
from sonoguide.step.assessment import Assessment
from sonoguide.step.landmarks import find_landmarks
from sonoguide.step.measuring import PixelSize
from sonoguide.step.models import Models

_SURE = 0.9
_WORTH_ANOTHER_CAPTURE = 0.02  # of score, or a steady probe would fire at every flicker of speckle


class KeptFrame(StateRecord, frozen=True):
    """What an exam remembers of a frame, judged as the plane that it shows. It holds no pixels."""

    label: str
    frame: FrameReference
    score: float
    is_good: bool
    faults: tuple[Fault, ...]
    missing: tuple[str, ...]
    measurements: tuple[Measurement, ...] = ()
    withheld: tuple[Withheld, ...] = ()

    @property
    def rank(self) -> tuple[bool, float]:
        return self.is_good, self.score

    def outdoes(self, other: "KeptFrame | None") -> bool:
        """By enough to take its place in a live scan."""
        return other is None or self.rank > (other.is_good, other.score + _WORTH_ANOTHER_CAPTURE)

    def measured(self, landmarks: Landmarks) -> "KeptFrame":
        return self.replace(measurements=tuple(landmarks.measurements), withheld=tuple(landmarks.withheld))


def judge(
    assessment: Assessment, frame: FrameReference, manifest: Manifest, *, chosen: bool = False
) -> KeptFrame | None:
    """None if it shows no plane. A moving probe passes many look-alikes, so only a `chosen` still may be in doubt."""
    label = assessment.plane.label
    members = manifest.contract.anatomies.get(manifest.contract.anatomy_of(label) or "")
    kin = members.planes if members else (label,)
    if label == UNKNOWN or not (chosen or sum(assessment.plane.probabilities[each] for each in kin) >= _SURE):
        return None
    planes = assessment.anatomy.planes if members and assessment.anatomy else ()
    wanted = (name for plane in planes if plane.label == label for name in plane.landmarks)
    missing = tuple(name for name in wanted if name in manifest.contract.landmarks and name not in assessment.visible)
    named = tuple(faults.named(assessment.severities))
    score = assessment.score_as(label)
    is_good = not named and not missing and score >= manifest.scoring.min_for_good.get(label, 0)
    return KeptFrame(label=label, frame=frame, score=score, is_good=is_good, faults=named, missing=missing)


def capture(
    models: Models,
    captured: Sequence[KeptFrame],
    assessment: Assessment,
    frame: FrameReference,
    landmarks: Landmarks | None,
    pixel_size: PixelSize | None,
) -> KeptFrame | None:
    """Returns the frame if it is a live scan's best so far of its plane. A good one is measured, even if not asked."""
    kept = judge(assessment, frame, models.manifest)
    rival = next((each for each in captured if each.label == assessment.plane.label), None)
    if kept is None or not kept.outdoes(rival):
        return None
    if models.manifest.contract.anatomy_of(kept.label) is None or assessment.anatomy is None:
        return kept
    if landmarks is None and kept.is_good and pixel_size:
        landmarks = find_landmarks(models, assessment, DEFAULT_TARGET, pixel_size)
    if landmarks is not None:
        return kept.measured(landmarks)
    reason = "No frame of it is good enough yet." if pixel_size else measuring.NO_SCALE
    return kept.replace(withheld=tuple(measuring.withheld(assessment.anatomy, reason)))
