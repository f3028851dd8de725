"""The continual-learning paper's network: one strand for the image and one for the gaze map."""

import timm
import torch
from torch import Tensor, nn

from sonoguide_trainer.models.layers import standardised
from sonoguide_trainer.models.planes.network import gaze_or_image
from sonoguide_trainer.recipe import TwinRecipe


class Twin(nn.Module):
    def __init__(self, recipe: TwinRecipe, classes: int) -> None:
        super().__init__()
        self.image, self.gaze = (
            timm.create_model(recipe.backbone, pretrained=recipe.pretrained, in_chans=1, num_classes=0)
            for _ in range(2)
        )
        width = self.image.eval()(torch.zeros(1, 1, *recipe.size[::-1])).shape[1]
        self.fusion = nn.Sequential(nn.Linear(2 * width, 512), nn.ReLU(), nn.Linear(512, classes))

    def forward(self, frames: Tensor, gaze_maps: Tensor) -> Tensor:
        second = standardised(255 * gaze_or_image(frames, gaze_maps))
        return self.fusion(torch.cat([self.image(standardised(frames[:, None])), self.gaze(second)], dim=1))
