"""Kept frames with given lengths, for tests of an exam's rules that need no models."""

import math

from tests.support.servers import REPOSITORY

from sonoguide.exams.biometry import without_doubtful_scales
from sonoguide.exams.dates import Dating
from sonoguide.exams.fetuses import group_by_fetus
from sonoguide.exams.summary import summarise
from sonoguide.messages import FrameReference
from sonoguide.releases.repository import read_manifest
from sonoguide.step.measuring import Calipers, Marking
from sonoguide.step.scale import Scale
from sonoguide.step.selection import KeptFrame

MANIFEST = read_manifest(REPOSITORY)
PLANES = {"hc": "brain_transthalamic", "ac": "abdomen", "fl": "femur"}


def frame(name, mm, clip=0, score=0.9, is_good=True, size=None):
    """By default each file has a pixel size of its own."""
    size = size or 0.3 + clip / 100
    radius = mm / size / (2 if name == "fl" else 2 * math.pi)
    ends = ((-radius, 0), (radius, 0), (0, -radius), (0, radius))
    calipers = Calipers(name, ends[:2] if name == "fl" else ends)
    return KeptFrame(
        label=PLANES[name],
        frame=FrameReference(clip=clip, time_us=0, sequence=1),
        score=score,
        is_good=is_good,
        faults=() if is_good else ("shadow",),
        marking=Marking((calipers,), reason="It was not marked."),
        scale=Scale(size, "given"),
    )


def frames_of(*lengths):
    """One file for each pair of a name and a length."""
    return [frame(name, mm, clip) for clip, (name, mm) in enumerate(lengths)]


def exam_of(frames, age_days=None, labelled=None, corrected=None):
    frames = without_doubtful_scales(frames)
    fetuses, notes = group_by_fetus(frames, labelled or {}, corrected or {})
    return summarise(frames, MANIFEST, Dating(age_days=age_days), notes, fetuses)


def lengths_in(findings):
    return {each.name: round(each.mm, 3) for each in findings.measurements}
