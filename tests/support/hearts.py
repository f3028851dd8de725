"""A manifest whose ratio has a fixed error of 10%, and kept frames of the thorax, for tests that need no models."""

from tests.support.kept_frames import MANIFEST, frames_of

from sonoguide.exams.fetuses import group_by_fetus
from sonoguide.exams.one_file import Finding
from sonoguide.exams.summary import summarise
from sonoguide.messages import ExamFileResult, FrameReference, IllustratedExam
from sonoguide.releases.manifest import Calibration
from sonoguide.step.measuring import Marking
from sonoguide.step.scale import Scale
from sonoguide.step.selection import KeptFrame

LENGTHS = frames_of(("hc", 196), ("ac", 172), ("fl", 37))


def with_ratio(manifest, calibration=Calibration(error=0.1)):  # noqa: B008
    """Returns the manifest with this calibration of the ratio or, given None, with none."""
    calibrations = manifest.scoring.calibrations | {"ctr": calibration}
    scoring = manifest.scoring.model_copy(update={"calibrations": {x: own for x, own in calibrations.items() if own}})
    return manifest.model_copy(update={"scoring": scoring})


WITH_HEART = with_ratio(MANIFEST)


def thorax(ratio, clip=3, score=0.9, is_good=True, scale=Scale()):  # noqa: B008
    return KeptFrame(
        label="thorax",
        frame=FrameReference(clip=clip, time_us=0, sequence=1),
        score=score,
        is_good=is_good,
        marking=Marking(ratio=ratio) if ratio else Marking(reason="Part of the thorax is cut off."),
        scale=scale,
    )


def exam_of(frames, manifest=WITH_HEART, fetuses=None):
    """Returns the exam of one still for each frame. `fetuses` names each file's."""
    groups, notes = group_by_fetus(frames, {}, fetuses or {})
    files = [
        ExamFileResult(clip=x.frame.clip, label=x.label, pictures=[Finding(x, (800, 450), [], None).picture(manifest)])
        for x in frames
    ]
    return IllustratedExam(**dict(summarise(frames, manifest, notes=notes, by_fetus=groups)), files=files)
