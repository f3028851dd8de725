"""Scores a screen model on the layout that it was not trained on."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from sonoguide.arrays import Pixels
from sonoguide.engines.onnx import OnnxModel
from sonoguide.imaging import frames
from sonoguide.imaging.crops import Box
from sonoguide.imaging.filters import Mask
from sonoguide.imaging.frames import Size
from sonoguide.imaging.screen import THUMBNAIL
from sonoguide.releases.manifest import Score
from sonoguide_trainer.evaluation.scores import make_score
from sonoguide_trainer.screens.sources import MIDDLE
from sonoguide_trainer.screens.wide_screen import wide_screen

_DETAILED = Size(1280, 576)


def score_screens(graph: bytes, stills: Sequence[Pixels], rng: Generator) -> list[Score]:
    """Puts each still on a wide screen, and measures how well the model marks the sector and the text there."""
    model = OnnxModel(graph)

    def marked(pixels: Pixels, size: Size) -> Mask:
        return model({"pixels": frames.prepare(pixels, size)[None, None].astype(np.float32)})["logits"][0] > 0

    rows = []
    for still in stills:
        screen = wide_screen(still, np.reshape(Box.of(still, MIDDLE), (2, 2)), rng).canvas
        echoes = marked(screen.pixels, THUMBNAIL)[0]
        text = marked(screen.pixels, _DETAILED)[1]
        sector, detailed_sector, true_text = (
            cv2.resize(label, found.shape[::-1], interpolation=cv2.INTER_AREA) > 127
            for label, found in ((screen.echoes, echoes), (screen.echoes, text), (screen.text, text))
        )
        overlap = (echoes & sector).sum() / (echoes | sector).sum()
        rows.append((overlap, sector.mean(), text[true_text].mean(), text[detailed_sector].mean()))
    overlaps, shares, found, mistaken = np.reshape(rows, (-1, 4)).T
    return [
        *make_score(
            "Overlap of the sector that is found with the true one", "simulated", overlaps, "the frame", shares
        ),
        *make_score("Share of the text that is found", "simulated", found, "no text", [0]),
        *make_score("Share of the sector that is taken for text", "simulated", mistaken, "all is text", [1]),
    ]
