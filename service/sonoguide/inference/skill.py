"""From single frames' scores to the score of a window, and of a clip."""

from collections.abc import Sequence

from sonoguide.releases.manifest import SkillDefinition


def window_score(frame_scores: Sequence[float], definition: SkillDefinition) -> float:
    """Of the window that ends with the last frame. It is shorter at the start of a scan."""
    window = sorted(frame_scores[:: -definition.stride_steps][: definition.window_steps], reverse=True)
    counted = window[: definition.frames_counted(len(window))]
    return sum(counted) / len(counted)
