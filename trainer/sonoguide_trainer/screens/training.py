"""Trains the screen model on a pool of composed screens, and exports it as the file that the service ships."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
from numpy.random import Generator
from scipy.spatial.transform import Rotation
from torch import Tensor, nn
from torch.nn import functional

from sonoguide.arrays import Pixels
from sonoguide.imaging import frames
from sonoguide.imaging.crops import Box
from sonoguide.imaging.frames import Size
from sonoguide.imaging.screen import CELL, THUMBNAIL
from sonoguide.simulation import phantom
from sonoguide_trainer.batches import Columns, Row
from sonoguide_trainer.keys import Key
from sonoguide_trainer.models.graphs import exported_model
from sonoguide_trainer.models.runner import Runner
from sonoguide_trainer.recipe import Schedule
from sonoguide_trainer.screens.canvas import Canvas, log_uniform
from sonoguide_trainer.screens.layouts import random_screen
from sonoguide_trainer.screens.network import ScreenNet
from sonoguide_trainer.screens.sources import labelled

SCHEDULE = Schedule(steps=36_000, batch_size=10, learning_rate=7e-3)
SCREENS = 12_000

_SOURCE_WIDTH = 480
_WINDOW = Size(448, 320)  # the part of each screen that is kept at full detail
_THUMBNAIL_SHARE = 0.2  # of a batch
_TEXT_WEIGHT = 2.0  # a missed letter is worse than a blanked patch of echoes


def train(runner: Runner, stills: Sequence[Pixels], schedule: Schedule = SCHEDULE, screens: int = SCREENS) -> ScreenNet:
    """Composes `screens` screens from the stills and from the phantom, and returns the network trained on them."""
    key = Key("screen", data=[runner.seed, [int(still.sum()) for still in stills]])
    rng = runner.rng("screen phantoms")
    phantoms = [
        phantom.render(target, Rotation.from_rotvec(rng.normal(0, 0.3, 3)), rng)
        for target in ("head", "abdomen", "femur") * (len(stills) // 60 + 1)
    ]
    sources = [labelled(_at_width(still, _SOURCE_WIDTH)) for still in stills] + [labelled(one) for one in phantoms]
    pool = runner.collect("screens", key, screens, lambda rng: _example(random_screen(sources, rng), rng))

    torch.manual_seed(runner.seed)
    network = ScreenNet().to(memory_format=torch.channels_last)
    key = Key("screen", recipe={"schedule": schedule, "screens": screens}, after=key)
    runner.fit("screen", key, network, schedule, lambda rng, count: _batch(pool, rng, count), _losses)
    return network


def exported(network: ScreenNet) -> bytes:
    """Returns the network as an ONNX graph that takes a frame of any size in multiples of 32."""
    sizes = {2: 32 * torch.export.Dim("rows"), 3: 32 * torch.export.Dim("columns")}
    example = {"pixels": torch.zeros(1, 1, *THUMBNAIL[::-1])}
    return exported_model(network, example, ["logits"], sizes).SerializeToString()


def _at_width(still: Pixels, width: int) -> Pixels:
    return frames.prepare(still, Size(width, round(width * still.shape[0] / still.shape[1])))


def _example(screen: Canvas, rng: Generator) -> Row:
    """Returns the two views that the service takes of a screen: a thumbnail, and a part at a picture's scale."""
    thumbnail = frames.prepare(screen.pixels, THUMBNAIL)
    scale = min(log_uniform(rng, 0.45, 1.5), 1) if rng.random() < 0.85 else rng.uniform(1, 1.5)
    scaled = screen.resized(Size(*(max(round(length * scale), 240) for length in screen.box.size)))
    spare = np.subtract(_WINDOW, scaled.box.size)
    left, top = (spare * rng.uniform(-0.3, 1.3, 2).clip(0, 1)).astype(int).tolist()
    window = Canvas.blank(_WINDOW)
    window.paste(scaled, left, top)
    return {
        "thumbnail": thumbnail,
        "thumbnail_labels": _labels(screen, THUMBNAIL),
        "window": window.pixels,
        "window_labels": _labels(window, _WINDOW),
    }


def _labels(screen: Canvas, size: Size) -> Pixels:
    """Returns how much of each cell has each of the canvas's labels."""
    cells = (size.width // CELL, size.height // CELL)
    echoes, *others = (cv2.resize(label, cells, interpolation=cv2.INTER_AREA) for label in screen.layers[1:])
    return np.stack([echoes, *(cv2.add(label, label) for label in others)])  # half a cell counts as all of it


def _batch(pool: Columns, rng: Generator, count: int) -> tuple[Tensor, Tensor]:
    pixels = []
    labels = []
    for index in rng.integers(len(pool["window"]), size=count).tolist():
        view = "thumbnail" if rng.random() < _THUMBNAIL_SHARE else "window"
        whole = pool[view][index].numpy()
        spare = np.subtract(whole.shape[::-1], THUMBNAIL) // CELL
        corner = (spare * rng.uniform(-0.2, 1.2, 2).clip(0, 1)).astype(int)
        cells = Box(*corner, *(corner + np.floor_divide(THUMBNAIL, CELL)))
        down, across = (-1 if rng.random() < odds else 1 for odds in (0.12, 0.3))
        pixels.append(Box(*np.multiply(cells, CELL)).cut(whole)[::down, ::across])
        part = pool[f"{view}_labels"][index].numpy()[:, cells.top : cells.bottom, cells.left : cells.right]
        labels.append(part[:, ::down, ::across])
    gains = np.exp(rng.uniform(-0.3, 0.2, (count, 1, 1, 1))).astype(np.float32)
    return torch.from_numpy(np.stack(pixels)[:, None] * gains).clamp(max=255).round(), torch.from_numpy(
        np.stack(labels)
    )


def _losses(network: nn.Module, batch: tuple[Tensor, Tensor]) -> dict[str, Tensor]:
    pixels, labels = batch
    with torch.autocast(pixels.device.type, torch.bfloat16):
        logits = network(pixels.contiguous(memory_format=torch.channels_last))
    echoes, text, marks, unsure = (labels / 255).unbind(1)
    errors = functional.binary_cross_entropy_with_logits(
        logits.float().contiguous(), torch.stack([echoes, text], 1), reduction="none"
    )
    # Text matters most in the sector, since all else is blacked out anyway. Text that is taken for
    # echoes is the worst mistake about echoes.
    text_weights = (0.5 + 3 * echoes) * ((1 - unsure) * (1 - text) * (1 + 3 * marks) + _TEXT_WEIGHT * text)
    echo_weights = 1 + 3 * text * (1 - echoes)
    return {"echoes": (errors[:, 0] * echo_weights).mean(), "text": (errors[:, 1] * text_weights).mean()}
