"""Outlines the abdomen and its stomach: rough prompts, refined by SAM 2 and fitted with ellipses.

A prompt's points are in percent of the image's width and height, as on the contact sheets. Its kind is one of:

- `box`: two opposite corners of a box, in which SAM 2 finds the landmark;
- `inscribed`: the same corners, of an upright ellipse that is taken as it is;
- `rim`: five or more points on the landmark's edge, to which an ellipse is fitted;
- `none`: the landmark is not visible.

`inscribed` and `rim` are the corrections, for where SAM 2 loses the skin in a shadow or leaks past it.
"""

import csv
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
import typer
from numpy.typing import NDArray
from PIL import Image

from sonoguide_trainer.datasets.outline_tables import Outline, write_outlines
from sonoguide_trainer.outlining import sheets

MODEL = "facebook/sam2.1-hiera-tiny"
PROMPTS = Path(__file__).parent / "prompts" / "abdomen.csv"
OUTLINES = Path(__file__).parents[1] / "datasets" / "outlines" / "abdomen.csv"
EMBEDDINGS = Path.home() / ".cache" / "sonoguide" / "sam2-embeddings"


@cache
def _sam() -> tuple[Any, Any]:
    # Imported late: nothing else in the trainer needs transformers.
    from transformers import Sam2Model, Sam2Processor

    return Sam2Model.from_pretrained(MODEL, use_kernels=False), Sam2Processor.from_pretrained(MODEL)


@torch.inference_mode()
def segment(image: Image.Image, box: NDArray[np.float64], embedding: Path) -> NDArray[np.float64]:
    """Returns the edge of what SAM 2 finds in a box, in pixels. The image's embedding is slow, so a file caches it."""
    model, processor = _sam()
    inputs = processor(images=image, input_boxes=[[box.ravel().tolist()]], return_tensors="pt")
    if not embedding.exists():
        with torch.autocast("cpu", torch.bfloat16):
            levels = model.get_image_embeddings(inputs["pixel_values"])
        embedding.parent.mkdir(parents=True, exist_ok=True)
        torch.save([level.bfloat16() for level in levels], embedding)
    levels = [level.float() for level in torch.load(embedding)]
    found = model(image_embeddings=levels, input_boxes=inputs["input_boxes"], multimask_output=False)
    mask = cv2.resize(found.pred_masks[0, 0, 0].numpy(), image.size) > 0
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    # The hull bridges the notches that the shadows of ribs and spine cut into the mask.
    hull = cv2.convexHull(max(contours, key=cv2.contourArea))
    filled = cv2.fillConvexPoly(np.zeros(mask.shape, np.uint8), hull, (1,))
    contours, _ = cv2.findContours(filled, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    return contours[0].reshape(-1, 2).astype(np.float64) + 0.5


def fit_ellipse(edge: NDArray[np.float64]) -> NDArray[np.float64]:
    """Returns both ends of each axis of the ellipse that best fits some points."""
    centre, diameters, degrees = cv2.fitEllipseDirect(edge.astype(np.float32))
    angle = np.radians(degrees)
    first = np.array([np.cos(angle), np.sin(angle)]) * diameters[0] / 2
    second = np.array([-np.sin(angle), np.cos(angle)]) * diameters[1] / 2
    return np.asarray(np.array(centre) + np.array([-first, first, -second, second]))


def outline(prompt: dict[str, str], path: Path, embeddings: Path) -> Outline:
    """Turns one row of the prompts into an outline."""
    image = Image.open(path).convert("RGB")
    points = np.array(prompt["points"].split(), dtype=float).reshape(-1, 2) / 100 * image.size
    match prompt["kind"]:
        case "none":
            return Outline(prompt["image"], prompt["landmark"], "none", points)
        case "box":
            ends = fit_ellipse(segment(image, points, embeddings / f"{path.stem}.pt"))
        case "inscribed":
            ends = points.mean(axis=0) + np.array([[-1, 0], [1, 0], [0, -1], [0, 1]]) * (points[1] - points[0]) / 2
        case "rim":
            ends = fit_ellipse(points)
        case kind:
            raise ValueError(f"{prompt['image']}: unknown kind of prompt {kind!r}")
    return Outline(prompt["image"], prompt["landmark"], "ellipse", ends / image.size)


def main(data: Path, prompts: Path = PROMPTS, out: Path = OUTLINES, embeddings: Path = EMBEDDINGS) -> None:
    """Write the model-labelled abdomens and stomachs of the images in DATA."""
    paths = sheets.find_images(data)
    with prompts.open(newline="") as file:
        outlines = [outline(prompt, paths[prompt["image"]], embeddings) for prompt in csv.DictReader(file)]
    write_outlines(out, outlines)


if __name__ == "__main__":
    typer.run(main)
