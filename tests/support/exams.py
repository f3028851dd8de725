"""Stills of the phantom, scaled to be of one fetus of 22 weeks."""

import numpy as np
from tests.support.medical_files import dicom

from sonoguide.anatomy import ANATOMIES
from sonoguide.imaging import frames
from sonoguide.sensors import rotations
from sonoguide.simulation import phantom

AGE_DAYS = 154
LENGTHS_MM = {"head": ("hc", 196), "abdomen": ("ac", 172), "femur": ("fl", 37)}
MEASURED = list(LENGTHS_MM)  # the anatomies that have lengths


def still(target, turn=(0, 0, 0), seed=0):
    return phantom.render(target, rotations.from_degrees(np.array(turn, dtype=float)), np.random.default_rng(seed))


def png(target, **options):
    return frames.encode_png(still(target, **options))


def pixel_size_mm(target):
    """From the phantom's own geometry. Its bone runs from tip to tip, as in the masks that training draws."""
    outline = ANATOMIES[target].outline
    a, _, b = next(part.radii for part in ANATOMIES[target].phantom.parts if part.landmark == outline.name)
    length = np.pi * (3 * (a + b) - np.sqrt((3 * a + b) * (a + 3 * b))) if outline.shape == "ellipse" else 2 * a
    return float(LENGTHS_MM[target][1] / (length * phantom.FRAME_SIZE.width / phantom.FIELD_WIDTH))


def scaled_dicom(target, study="1.2.840.1", scale=1, **tags):
    size = round(scale * pixel_size_mm(target), 6)
    number = list(ANATOMIES).index(target) + 1
    identity = {"StudyInstanceUID": study, "SeriesInstanceUID": f"{study}.1", "SOPInstanceUID": f"{study}.1.{number}"}
    return dicom([still(target)], PixelSpacing=[size, size], **identity | tags)


def lengths(exam):
    return {each["name"]: each["mm"] for each in exam["measurements"]}


def planes(exam):
    return {plane["label"]: plane for plane in exam["planes"]}


def post(server, *clips, accept="*/*", **data):
    files = [("clip", ("Doe Jane.bin", clip)) for clip in clips]
    return server.http.post("/v1/exams", files=files, data=data, headers={"accept": accept})


def exam_of(server, *clips, **data):
    return post(server, *clips, **data).raise_for_status().json()
