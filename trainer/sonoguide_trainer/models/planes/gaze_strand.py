"""Trains the classifier's optional second input, the gaze strand, on simulated gaze."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from sonoguide.releases.contract import Layout
from sonoguide_trainer.augment.simulated_gaze import simulated_gaze_map
from sonoguide_trainer.batches import Columns, Row, stacked
from sonoguide_trainer.keys import Key, Part
from sonoguide_trainer.labels import PLANES
from sonoguide_trainer.models.encoder.features import Features
from sonoguide_trainer.models.planes.network import GAZE_MAP_SIZE, GazeStrand, to_descriptors
from sonoguide_trainer.models.runner import Losses
from sonoguide_trainer.recipe import Schedule
from sonoguide_trainer.sampling.example import UNLABELLED


def train_strand(features: Features) -> tuple[GazeStrand, Key]:
    """Trains the strand beside a temporary linear head, and returns it with its key.

    The strand is then frozen, so that the classifier's closed form still holds.
    """
    runner = features.runner
    recipe = features.corpus.recipe.classifier
    examples = features.corpus.examples()
    torch.manual_seed(runner.seed)
    network = _StrandWithHead(to_descriptors(features.training["features"], features.layout).shape[1], features.layout)

    def draw(rng: Generator, count: int) -> Columns:
        chosen = [examples.draw(rng) for _ in range(count)]
        rows: list[Row] = [{"features": features.encode(example.frame), "plane": example.plane} for example in chosen]
        return stacked(rows) | dict(zip(("frame", "gaze_map"), with_gaze([e.frame for e in chosen], rng), strict=True))

    def losses(trained: nn.Module, batch: Columns) -> Losses:
        logits = trained(batch["features"], batch["frame"], batch["gaze_map"])
        errors = nn.functional.cross_entropy(logits, batch["plane"], ignore_index=UNLABELLED, reduction="none")
        return {"plane": errors.mean()}

    settings = {"classifier": Part(recipe, only=set(Schedule.model_fields)), **features.corpus.frame_settings}
    key = Key("gaze strand", recipe=settings, after=features.key)
    runner.fit("gaze-strand", key, network, recipe, draw, losses)
    return network.strand, key


def with_gaze(pictures: list[np.ndarray], rng: Generator) -> tuple[Tensor, Tensor]:
    """Returns the frames and a simulated gaze map for each. Half of the maps are empty, as with no eye tracker."""
    maps = [simulated_gaze_map(frame, GAZE_MAP_SIZE, rng) * (rng.random() < 0.5) for frame in pictures]
    return torch.from_numpy(np.stack(pictures)), torch.from_numpy(np.stack(maps)).float()


class _StrandWithHead(nn.Module):
    def __init__(self, width: int, layout: Layout) -> None:
        super().__init__()
        self.layout = layout
        self.strand = GazeStrand()
        self.head = nn.Linear(width + GazeStrand.width, len(PLANES))

    def forward(self, features: Tensor, frame: Tensor, gaze_map: Tensor) -> Tensor:
        return self.head(to_descriptors(features, self.layout, self.strand(frame, gaze_map)))
