"""The continual-learning paper's twin network: one strand reads the image, and one the gaze map."""

import copy

import timm
import torch
from jaxtyping import Float
from torch import Tensor, nn

from sonoguide_trainer.models.layers import FeatureMaps, Frames, half_precision, standardised
from sonoguide_trainer.recipe import TwinRecipe

_FUSED_WIDTH = 512


class Stem(nn.Module):
    """The backbone's first blocks. They keep their ImageNet weights, so both strands share them."""

    def __init__(self, recipe: TwinRecipe) -> None:
        super().__init__()
        net = timm.create_model(recipe.backbone, pretrained=recipe.pretrained, in_chans=1, features_only=True)
        net.to(memory_format=torch.channels_last).eval()
        blocks = [block for part in net.children() for block in (part if isinstance(part, nn.Sequential) else [part])]
        self.frozen = nn.Sequential(*blocks[: -recipe.trained_blocks])
        self.rest = nn.Sequential(*blocks[-recipe.trained_blocks :])
        self.width: int = self.rest(self(torch.zeros(1, *recipe.size[::-1]))).shape[1]

    @torch.no_grad()
    def forward(self, frames: Frames) -> FeatureMaps:
        """Returns the frozen blocks' feature maps."""
        with half_precision():
            return self.frozen(standardised(frames[:, None])).float()


class Twin(nn.Module):
    """The trained part. It reads the stem's maps of an image, and those of its gaze or of the image again."""

    def __init__(self, stem: Stem, classes: int) -> None:
        super().__init__()
        self.strands = nn.ModuleList(copy.deepcopy(stem.rest) for _ in range(2))
        self.fusion = nn.Sequential(nn.LayerNorm(2 * stem.width), nn.Linear(2 * stem.width, _FUSED_WIDTH), nn.ReLU())
        self.heads = nn.ModuleList([nn.Linear(_FUSED_WIDTH, classes)])

    def add_classes(self, classes: int) -> None:
        """Adds a head for `classes` more classes."""
        self.heads.append(nn.Linear(_FUSED_WIDTH, classes))

    def forward(self, maps: Float[Tensor, "batch 2 channels rows columns"]) -> Float[Tensor, "batch classes"]:
        """Returns the logits of all classes, the oldest first."""
        with half_precision():
            inputs = (each.float().contiguous(memory_format=torch.channels_last) for each in maps.unbind(1))
            outputs = [strand(each) for strand, each in zip(self.strands, inputs, strict=True)]
        fused = self.fusion(torch.cat(outputs, dim=1).float().mean((2, 3)))
        return torch.cat([head(fused) for head in self.heads], dim=1)
