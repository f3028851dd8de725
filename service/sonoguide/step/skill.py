"""The skill score: how well the last few frames show the target's standard plane."""

from collections.abc import Sequence

from sonoguide.anatomy import ANATOMIES, Target
from sonoguide.messages import Skill
from sonoguide.releases.manifest import Manifest, SkillDefinition
from sonoguide.step.assessment import Assessment


def score_skill(
    assessment: Assessment, target: Target, earlier_scores: Sequence[float], manifest: Manifest
) -> tuple[Skill, tuple[float, ...]]:
    """Returns a step's skill, and the scores of the latest frames, ending with this one."""
    label = ANATOMIES[target].standard_plane.label
    frame_scores: tuple[float, ...] = ()
    if label in assessment.overlaps:
        frame_scores = (*earlier_scores, assessment.score_as(label))[-manifest.scoring.span_steps :]
    skill = Skill(
        score=window_score(frame_scores, manifest.scoring) if frame_scores else None,
        missing=assessment.missing(target),
        faults=assessment.faults,
    )
    return skill, frame_scores


def window_score(frame_scores: Sequence[float], definition: SkillDefinition) -> float:
    """Scores the window that ends with the last frame. At the start of a scan, the window is shorter."""
    window = sorted(frame_scores[:: -definition.stride_steps][: definition.window_steps], reverse=True)
    counted = window[: definition.frames_counted(len(window))]
    return sum(counted) / len(counted)
