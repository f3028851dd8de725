"""Which frames are worth keeping for an exam."""

from sonoguide.anatomy import UNKNOWN
from sonoguide.inference import faults
from sonoguide.inference.assessment import Assessment
from sonoguide.inference.records import StateRecord
from sonoguide.messages import Fault, FrameReference, Landmarks, Measurement, Withheld
from sonoguide.releases.manifest import Manifest

_SURE = 0.9
_WORTH_ANOTHER_CAPTURE = 0.02  # of score, or a steady probe would fire at every flicker of speckle


class KeptFrame(StateRecord):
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
    is_good = not named and not missing and score >= manifest.scoring.least_for_good.get(label, 0)
    return KeptFrame(label=label, frame=frame, score=score, is_good=is_good, faults=named, missing=missing)
