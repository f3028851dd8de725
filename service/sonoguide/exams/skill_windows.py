"""Sums up a clip's skill scores, and finds the stretches of time in which they are best."""

from collections.abc import Sequence

import numpy as np

from sonoguide.messages import ClipSkill, SkillWindow
from sonoguide.releases.manifest import Scoring

_BEST_WINDOWS = 5


def clip_skill(times_us: Sequence[int], scores: Sequence[float], scoring: Scoring) -> ClipSkill:
    """Returns the mean score and the best windows that do not overlap. Each score's window ends at its time."""
    span = min(scoring.span_steps, len(scores))
    ends: list[int] = []
    for end in (span - 1 + np.argsort(-np.array(scores[span - 1 :]), kind="stable")).tolist():
        if len(ends) == _BEST_WINDOWS or scores[end] < scoring.min_for_best_frame:
            break
        if all(abs(end - other) >= span for other in ends):
            ends.append(end)
    windows = [SkillWindow(start_us=times_us[end - span + 1], end_us=times_us[end], score=scores[end]) for end in ends]
    return ClipSkill(score=float(np.mean(scores)), best_windows=windows)
