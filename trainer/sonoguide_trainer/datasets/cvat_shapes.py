"""Reads the landmarks' shapes from CVAT's annotations.xml, and draws them as masks."""

import re
from collections import defaultdict
from xml.etree.ElementTree import Element

import cv2
import numpy as np

from sonoguide.anatomy import ANATOMIES
from sonoguide.arrays import Pixels
from sonoguide_trainer.datasets.outline_tables import draw_shaft

_NAMES = [f"{mark.name}|{mark.aliases}" for anatomy in ANATOMIES.values() for mark in anatomy.landmarks]
_SHAPES = ("box", "polygon", "polyline", "ellipse", "mask")


def annotated_frames(root: Element) -> range | set[int]:
    """Returns the numbers of the frames that the CVAT task covers."""
    if images := root.findall("image"):
        return {int(image.attrib["id"]) for image in images}
    step = re.search(r"step=(\d+)", root.findtext("meta//frame_filter") or "")
    start = int(root.findtext("meta//start_frame") or 0)
    stop = int(root.findtext("meta//stop_frame") or 2**31)
    return range(start, stop + 1, int(step[1]) if step else 1)


def shapes_by_frame(root: Element) -> dict[int, list[tuple[int, Element]]]:
    """Returns each frame's landmarks and their shapes. CVAT writes a track's interpolated shapes out too."""
    found = defaultdict(list)
    for parent in (*root.iterfind("image"), *root.iterfind("track")):
        for shape in parent:
            landmark = landmark_of(shape.get("label") or parent.get("label"))
            if shape.tag in _SHAPES and landmark is not None and shape.get("outside") != "1":
                found[int(shape.get("frame") or parent.attrib["id"])].append((landmark, shape))
    return found


def landmark_of(label: str | None) -> int | None:
    """Returns the index in LANDMARKS of the landmark that a CVAT label names, or None."""
    name = " ".join((label or "").lower().replace("_", " ").split())
    return next((index for index, names in enumerate(_NAMES) if re.fullmatch(names, name)), None)


def draw(layer: Pixels, shape: Element) -> None:
    """Paints one of CVAT's shapes into a landmark's mask."""

    def numbers(*names: str) -> np.ndarray:
        return np.array([float(shape.attrib[name]) for name in names])

    if shape.tag == "mask":  # runs of 0 and 1 in turn, over its bounding box
        left, top, width, height = numbers("left", "top", "width", "height").astype(int)
        runs = np.array(shape.attrib["rle"].split(","), dtype=int)
        if runs.sum() != width * height or width * height > layer.size:
            raise ValueError
        filled = np.repeat(np.arange(len(runs)) % 2, runs).reshape(height, width)
        layer[top : top + height, left : left + width][filled > 0] = 255
        return
    if shape.tag in ("polygon", "polyline"):
        points = np.array([pair.split(",") for pair in shape.attrib["points"].split(";")], dtype=float)
    else:
        if shape.tag == "box":
            corners = numbers("xtl", "ytl", "xbr", "ybr").reshape(2, 2)
            centre = corners.mean(0)
            radii = (corners[1] - corners[0]) / 2
            unit = np.array([1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j])
        else:
            centre = numbers("cx", "cy")
            radii = numbers("rx", "ry")
            unit = np.exp(2j * np.pi * np.arange(64) / 64)
        turned = (unit.real * radii[0] + 1j * unit.imag * radii[1]) * np.exp(
            1j * np.radians(float(shape.get("rotation", 0)))
        )
        points = centre + np.column_stack([turned.real, turned.imag])
    if shape.tag == "polyline":
        draw_shaft(layer, points)
    else:
        cv2.fillPoly(layer, [(points - 0.5).round().astype(np.int32)], 255)
