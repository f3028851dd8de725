"""The one rule that chooses frames, for clips, exams and live scans.

A person's choice comes first. Then a frame counts for more if its view lasted, if it can be measured, and if it is
good. Among good frames of a bone the longest is best, since an oblique cut reads short and never long.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sonoguide.anatomy import UNKNOWN, anatomy_of
from sonoguide.anatomy.records import Measurement
from sonoguide.messages import Fault, FrameReference
from sonoguide.records import StateRecord
from sonoguide.releases.manifest import Manifest
from sonoguide.step.assessment import Assessment
from sonoguide.step.measuring import Marking
from sonoguide.step.scale import Scale
from sonoguide.step.views import View

_SURE = 0.9  # the probability of an anatomy's planes together


class Rank(NamedTuple):
    """How much a frame counts. A greater rank is better."""

    chosen: bool
    lasts: bool
    is_measured: bool
    has_scale: bool
    is_good: bool
    merit: float

    def beats(self, other: "Rank | None") -> bool:
        """Returns whether it is better by a margin, without which a steady probe would capture every flicker."""
        return other is None or self > other._replace(merit=other.merit + (0.02 if other.is_good else 0.05))


class KeptFrame(StateRecord, frozen=True, omit_defaults=True):
    """What an exam remembers of a frame, judged as the plane that it shows. It holds no pixels."""

    label: str
    frame: FrameReference
    score: float
    is_good: bool
    faults: tuple[Fault, ...] = ()
    missing: tuple[str, ...] = ()
    view: int = 0  # the number of its view
    lasts: bool = True
    is_transition: bool = False  # it came just as a steady picture changed, so it may be a blur of two views
    score_before: float = 1
    span: float = 0  # the anatomy's length in pixels as the encoder estimates it, or 0
    marking: Marking | None = None  # None until it has been outlined, and for a plane that is only recognised
    scale: Scale = Scale()
    chosen: bool = False  # a person picked it
    relabelled: bool = False  # a person named its plane
    rescaled: bool = False  # a person set its scale

    @property
    def subject(self) -> str:
        """The name of its anatomy, or its label if the plane has none."""
        anatomy = anatomy_of(self.label)
        return anatomy.name if anatomy else self.label

    @property
    def main_length(self) -> Measurement | None:
        """The length that stands for its anatomy's size, if it has any."""
        anatomy = anatomy_of(self.label)
        return anatomy.main_length if anatomy else None

    @property
    def is_bone(self) -> bool:
        """Whether it is measured along a shaft."""
        anatomy = anatomy_of(self.label)
        return anatomy is not None and anatomy.outline.shape == "shaft"

    @property
    def is_corrected(self) -> bool:
        """Whether a person changed anything that its lengths rest on."""
        calipers = self.marking.calipers if self.marking else ()
        return self.relabelled or self.rescaled or any(each.by_hand for each in calipers)

    @property
    def rank(self) -> Rank:
        """Its rank. Until it has been outlined, it is assumed that it can be measured."""
        calipers = self.marking.calipers if self.marking else None
        size = self.scale.pixel_size_mm
        length = calipers[0].pixels if calipers else self.span
        if self.is_good and self.is_bone and length:
            merit = math.log(length * (size or 1))
        else:  # one blurred frame can score higher than the real, poor view beside it
            merit = self.score if self.is_good else min(self.score, self.score_before)
        is_measured = self.marking is None or self.marking.is_measured
        has_scale = bool(self.main_length and size and is_measured)
        return Rank(self.chosen, self.lasts, is_measured, has_scale, self.is_good, merit)

    def mm(self, name: str) -> float | None:
        """Returns one length, if the frame has its calipers and a scale."""
        calipers = self.marking.find(name) if self.marking else None
        return calipers.pixels * self.scale.pixel_size_mm if calipers and self.scale.pixel_size_mm else None

    def is_by_hand(self, name: str) -> bool:
        """Returns whether a person placed the calipers of this measurement."""
        return any(each.by_hand and each.name == name for each in self.marking.calipers) if self.marking else False

    def reviewed(self, assessment: Assessment) -> "KeptFrame":
        """Returns the frame as a second opinion judges it. It keeps its place in its view."""
        label = assessment.plane.label
        return self.replace(
            label=label,
            score=0 if label == UNKNOWN else round(assessment.score_as(label), 4),
            is_good=assessment.is_good,
            faults=tuple(assessment.faults),
            missing=assessment.lacks(label),
        )

    def in_view(self, view: View) -> "KeptFrame":
        """Returns the frame as lasting, if it is good and its view has since turned out to last."""
        is_part = self.view == view.number and not self.is_transition
        return self.replace(lasts=True) if self.is_good and is_part and view.lasts else self


def judge(assessment: Assessment, frame: FrameReference, view: View | None = None) -> KeptFrame | None:
    """Returns the frame as a candidate for its plane. Leave out `view` for a still.

    Returns None if it shows no plane, or if its plane is unsure and its view has not lasted.
    """
    label = assessment.plane.label
    view = view or View.of_still()
    # A closer look is one more chance to mistake another view, so one sighting by it is never enough.
    is_sure = assessment.confidence >= _SURE and not assessment.closer
    if label == UNKNOWN or not (view.lasts or is_sure):
        return None
    width = assessment.cropped.crop.window.size.width
    is_good = assessment.is_good
    is_transition = view.has_jumped and (view.steps == 1 or not is_good)
    return KeptFrame(
        label=label,
        frame=frame,
        score=round(assessment.score_as(label), 4),  # it is stored at every step
        is_good=is_good,
        faults=tuple(assessment.faults),
        missing=assessment.lacks(label),
        view=view.number,
        lasts=view.lasts and not is_transition,
        is_transition=is_transition,
        score_before=1 if is_good else view.score_before,
        span=round(assessment.extent.length * width, 1) if assessment.extent else 0,
    )


def credible(frames: Sequence[KeptFrame]) -> list[KeptFrame]:
    """Returns the frames of one recording or scan that may be used.

    If some view in it lasts, a frame that only flashed by must be good, and of an anatomy that no lasting view shows.
    """
    lasting = {frame.subject for frame in frames if frame.lasts}
    return [frame for frame in frames if frame.lasts or not lasting or (frame.is_good and frame.subject not in lasting)]


def contenders(frames: Iterable[KeptFrame], name: str) -> list[KeptFrame]:
    """Returns the frames that give this length and count the most. Poor frames count only if there is no good one."""

    def standing(frame: KeptFrame) -> tuple[bool, ...]:
        return frame.is_by_hand(name), frame.chosen, frame.lasts, frame.is_good

    measured = [frame for frame in frames if frame.mm(name)]
    top = max(map(standing, measured), default=None)
    return [frame for frame in measured if standing(frame) == top]


def best_frame(frames: Sequence[KeptFrame], name: str | None = None) -> KeptFrame:
    """Returns the best of one anatomy's frames, from which the length `name` is taken. It defaults to the first.

    Frames are never averaged, so that a person can check each length against its calipers. Of several ellipses, the one
    of middle size is taken, and each file has one vote on that.
    """
    anatomy = anatomy_of(frames[0].label)
    length = name or (main.name if (main := frames[0].main_length) else "")
    rivals = contenders(frames, length)
    if anatomy is None or not rivals:
        allowed = anatomy.measured_planes if anatomy else ()
        return max(frames, key=lambda frame: (frame.rank[:2], frame.label in allowed, frame.rank))
    if rivals[0].is_bone:
        return max(rivals, key=lambda frame: frame.rank)
    by_file = defaultdict(list)
    for frame in rivals:
        by_file[frame.frame.clip].append(frame)
    return _middle([_middle(own, length) for own in by_file.values()], length)


def quality(frame: KeptFrame, manifest: Manifest) -> float:
    """Returns the frame's score on a scale that every plane shares: 0.5 to 1 if it is good, and under 0.5 if not."""
    low = manifest.scoring.low_scores.get(frame.label, 0)
    above = min(max(frame.score - low, 0) / max(1 - low, 1e-6), 1)
    if frame.is_good:
        return 0.5 + 0.5 * above
    return 0.25 * frame.score / low if frame.score < low else 0.25 + 0.24 * above


def _middle(frames: Sequence[KeptFrame], name: str) -> KeptFrame:
    by_size = sorted(frames, key=lambda frame: frame.mm(name) or 0)
    return max(by_size[(len(frames) - 1) // 2 : len(frames) // 2 + 1], key=lambda frame: frame.rank)
