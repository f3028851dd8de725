"""Trains the classifier's optional strand for gaze, on simulated gaze."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from sonoguide.vocabulary import PLANES
from sonoguide_trainer.data.attention import simulated_gaze_map
from sonoguide_trainer.examples import UNLABELLED
from sonoguide_trainer.fitting import Losses
from sonoguide_trainer.networks.planes import GAZE_MAP_SIZE, GazeStrand, descriptors
from sonoguide_trainer.recipe import fingerprint
from sonoguide_trainer.stages.features import Features
from sonoguide_trainer.tables import Row, Table, stacked


def train_strand(features: Features) -> GazeStrand:
    """Learns beside a linear head on the frozen encoder. Then it is frozen too, so that the closed form holds."""
    workshop, recipe, examples = features.workshop, features.corpus.recipe.classifier, features.corpus.examples()
    torch.manual_seed(workshop.seed)
    network = _StrandWithHead(descriptors(features.training["features"]).shape[1])

    def draw(rng: Generator, count: int) -> Table:
        chosen = [examples.draw(rng) for _ in range(count)]
        rows: list[Row] = [{"features": features.encode(example.frame), "plane": example.plane} for example in chosen]
        return stacked(rows) | dict(zip(("frame", "gaze_map"), with_gaze([e.frame for e in chosen], rng), strict=True))

    def losses(trained: nn.Module, batch: Table) -> Losses:
        logits = trained(batch["features"], batch["frame"], batch["gaze_map"])
        errors = nn.functional.cross_entropy(logits, batch["plane"], ignore_index=UNLABELLED, reduction="none")
        return {"plane": errors.mean()}

    workshop.fit("gaze-strand", fingerprint(features.key, recipe), network, recipe, draw, losses)
    return network.strand


def with_gaze(pictures: list[np.ndarray], rng: Generator) -> tuple[Tensor, Tensor]:
    """Half of all scanners have no eye tracker."""
    maps = [simulated_gaze_map(frame, GAZE_MAP_SIZE, rng) * (rng.random() < 0.5) for frame in pictures]
    return torch.from_numpy(np.stack(pictures)), torch.from_numpy(np.stack(maps)).float()


class _StrandWithHead(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.strand, self.head = GazeStrand(), nn.Linear(width + GazeStrand.width, len(PLANES))

    def forward(self, features: Tensor, frame: Tensor, gaze_map: Tensor) -> Tensor:
        return self.head(descriptors(features, self.strand(frame, gaze_map)))
