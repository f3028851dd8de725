"""From single frames' scores to the score of a window, and of a clip."""

from collections.abc import Sequence

import numpy as np

from sonoguide.messages import ClipSkill, SkillWindow
from sonoguide.release import Scoring, SkillDefinition

_BEST_WINDOWS = 5


def window_score(frame_scores: Sequence[float], definition: SkillDefinition) -> float:
    """Of the window that ends with the last frame. It is shorter at the start of a scan."""
    window = sorted(frame_scores[:: -definition.stride_steps][: definition.window_steps], reverse=True)
    counted = window[: definition.frames_counted(len(window))]
    return sum(counted) / len(counted)


def clip_skill(times_us: Sequence[int], scores: Sequence[float], scoring: Scoring) -> ClipSkill:
    """`scores` are those of the windows that end at `times_us`. The best windows do not overlap."""
    span = min(scoring.span_steps, len(scores))
    ends: list[int] = []
    for end in (span - 1 + np.argsort(-np.array(scores[span - 1 :]), kind="stable")).tolist():
        if len(ends) == _BEST_WINDOWS or scores[end] < scoring.least_for_best_frame:
            break
        if all(abs(end - other) >= span for other in ends):
            ends.append(end)
    windows = [SkillWindow(start_us=times_us[end - span + 1], end_us=times_us[end], score=scores[end]) for end in ends]
    return ClipSkill(score=float(np.mean(scores)), best_windows=windows)
