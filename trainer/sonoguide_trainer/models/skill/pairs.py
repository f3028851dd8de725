"""Pairs a task predictor, which segments a window of frames, with a skill predictor, which scores it."""

from collections.abc import Sequence
from typing import Self

from jaxtyping import Float, UInt8
from torch import Tensor, nn

from sonoguide.releases.manifest import SkillDefinition
from sonoguide_trainer.models.landmarks.network import Segmenter
from sonoguide_trainer.models.skill.network import SkillHead

Windows = UInt8[Tensor, "batch time rows columns"]
WindowFeatures = Float[Tensor, "batch time features"]
Weights = Float[Tensor, "batch landmarks"]  # each landmark's weight in its window's skill
Logits = Float[Tensor, "batch time landmarks rows columns"]
Scores = Float[Tensor, " batch"]
Overlaps = Float[Tensor, "batch time landmarks"]


def counted_mean(
    frame_scores: Float[Tensor, "*windows time"], definition: SkillDefinition
) -> Float[Tensor, " *windows"]:
    """Returns each window's skill: the mean score of the frames that the definition counts."""
    return frame_scores.topk(definition.frames_counted(frame_scores.shape[-1])).values.mean(-1)


class SkillPair(nn.Module):
    """The base class of a task predictor and a skill predictor that are trained together."""

    task: nn.Module
    skill: nn.Module

    def __init__(self, definition: SkillDefinition, landmarks: Sequence[str]) -> None:
        super().__init__()
        self.landmarks = tuple(landmarks)
        self.definition = definition

    def segment(self, windows: Windows) -> Logits:
        """Returns the masks' logits for each frame of each window."""
        raise NotImplementedError

    def score(self, windows: Windows, features: WindowFeatures, weights: Weights) -> tuple[Scores, Overlaps | None]:
        """Returns each window's score and, if the network predicts it, each frame's Dice for each landmark."""
        raise NotImplementedError

    def forward(
        self, task_windows: Windows, skill_windows: Windows, features: WindowFeatures, weights: Weights
    ) -> tuple[Logits, Scores, Overlaps | None]:
        """Runs both predictors in one pass, which training on several machines requires."""
        return self.segment(task_windows), *self.score(skill_windows, features, weights)


class SharedPair(SkillPair):
    """The release's pair. Both work frame by frame, so a live step costs one frame and a still has a score."""

    def __init__(self, definition: SkillDefinition, segmenter: Segmenter, head: SkillHead) -> None:
        super().__init__(definition, head.layout.landmarks)
        if segmenter.opinion is not None:  # no loss here reaches it
            segmenter.opinion.requires_grad_(False)
        self.task = segmenter
        self.skill = head

    def train(self, mode: bool = True) -> Self:
        """Sets the training mode, but keeps the batch statistics, which a few windows of similar frames would ruin."""
        super().train(mode)
        for layer in self.modules():
            if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
                layer.eval()
        return self

    def segment(self, windows: Windows) -> Logits:
        """Runs the segmenter on each frame."""
        return self.task(windows.flatten(0, 1)).unflatten(0, windows.shape[:2])

    def score(self, windows: Windows, features: WindowFeatures, weights: Weights) -> tuple[Scores, Overlaps | None]:
        """Runs the skill head on each frame's features, and combines the frames of each window."""
        parts = self.skill(features.flatten(0, 1)).unflatten(0, features.shape[:2])
        return counted_mean((parts * weights[:, None]).sum(-1), self.definition), parts
