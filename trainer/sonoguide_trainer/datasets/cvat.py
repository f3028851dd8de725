"""Reads a site's annotated clips: a `clips.csv` beside CVAT's exports, each of which is a folder or a zip."""

import hashlib
import io
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO, cast, get_args
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from sonoguide.anatomy import Target
from sonoguide.arrays import Pixels
from sonoguide.errors import InvalidInput, SonoguideError
from sonoguide.imaging import frames
from sonoguide.imaging.geometry import Geometry
from sonoguide.messages import Setup
from sonoguide.readers.formats import is_clip, read_clip
from sonoguide.readers.tables import Row, read_table
from sonoguide.step.observations import LazyFrame, Observation
from sonoguide.step.preparation import prepared_steps
from sonoguide.stores.files import named
from sonoguide.timing import STEPS_PER_SECOND
from sonoguide_trainer.datasets.cvat_shapes import annotated_frames, draw, landmark_of, shapes_by_frame
from sonoguide_trainer.datasets.splits import Split, split_of
from sonoguide_trainer.labels import LANDMARKS, OUTLINES, TARGETS, layers_of

Export = Path | zipfile.Path
_NumberedFrame = tuple[int, float, Callable[[], Pixels]]


@dataclass(frozen=True, eq=False)
class AnnotatedClip:
    """A clip's frames and masks, at 6 Hz and at the model's size."""

    patient: str
    split: Split
    anatomy: Target
    frames: Pixels
    masks: Pixels  # steps × LANDMARKS × rows × columns
    labelled: tuple[bool, ...]  # a landmark that the CVAT task has no label for is unknown, not absent
    chosen: int  # the step that the sonographer kept
    label: float  # for the supervised baseline; NaN if there is none
    originals: tuple[tuple[Pixels, Pixels], ...]  # one frame a second at full size, with its outline's mask

    @property
    def digest(self) -> str:
        """Returns a digest of the patient, the frames and the masks."""
        return hashlib.sha256(self.patient.encode() + self.frames.tobytes() + self.masks.tobytes()).hexdigest()


def read_annotated_clips(folder: Path, size: frames.Size) -> list[AnnotatedClip]:
    """Reads each clip that the folder's `clips.csv` lists."""
    if not (folder / "clips.csv").is_file():
        raise InvalidInput("missing_data", "The folder of annotated clips has no clips.csv.")
    clips = []
    with (folder / "clips.csv").open("rb") as file:
        for row in read_table(file, "clips.csv", ("clip", "patient")):
            export = folder / row.cells["clip"]
            try:
                clips.append(_read(export, row, size))
            except (OSError, zipfile.BadZipFile, ElementTree.ParseError, ValueError, KeyError):
                raise named(export, row.problem("it is no CVAT 1.1 export with a whole annotations.xml")) from None
            except SonoguideError as error:
                problem = error if error.code == "bad_table" else row.problem(error.message.rstrip("."))
                raise named(export, problem) from None
    if len({(clip.patient, clip.split) for clip in clips}) > len({clip.patient for clip in clips}):
        raise InvalidInput("bad_table", "In clips.csv, one patient's clips are in different splits.")
    return clips


def _read(path: Path, row: Row, size: frames.Size) -> AnnotatedClip:
    patient = row.cells["patient"].lower()
    split = row.cells.get("split", "").lower()
    if not patient or split not in ("", *get_args(Split)):
        raise row.problem("it needs a patient, and a split that is train, validation, test or empty")
    export: Export = path if path.is_dir() else zipfile.Path(path)
    root = ElementTree.fromstring((export / "annotations.xml").read_bytes())
    shapes = shapes_by_frame(root)
    annotated = annotated_frames(root)

    numbers = []
    pictures = []
    masks = []
    originals = []
    with _footage(export, root, row) as (numbered, geometry):
        observations = (
            Observation(number, LazyFrame(round(time_us), decode))
            for number, time_us, decode in numbered
            if number in annotated
        )
        for step in prepared_steps(observations, Setup(), size):
            crop = step.cropped.crop
            numbers.append(step.state.sequence)
            pictures.append(step.frame)
            layers = _layers(shapes[step.state.sequence], crop.frame, geometry)
            masks.append([crop.prepare(layer, size) for layer in layers])
            if len(pictures) % STEPS_PER_SECOND == 0:
                originals.append((crop.kept.cut(step.cropped.pixels), [crop.kept.cut(layers[i]) for i in OUTLINES]))
    if not np.any(masks):
        raise row.problem(f"no frame has a shape labelled {', '.join(LANDMARKS)}")

    areas = np.sum(masks, axis=(0, 2, 3))
    anatomy = max(TARGETS, key=lambda target: areas[layers_of(target)].sum())
    listed = {landmark_of(name.text) for name in root.iterfind("meta//label/name")} or set(range(len(LANDMARKS)))
    chosen = row.number("chosen_frame")
    return AnnotatedClip(
        patient,
        cast(Split, split) or split_of(f"clip-{patient}", is_test=None),
        anatomy,
        np.stack(pictures),
        np.array(masks),
        tuple(index in listed or index not in layers_of(anatomy) for index in range(len(LANDMARKS))),
        len(numbers) - 1 if np.isnan(chosen) else int(np.abs(np.subtract(numbers, chosen)).argmin()),
        row.number("label"),
        tuple((pixels, outlines[TARGETS.index(anatomy)]) for pixels, outlines in originals),
    )


def _layers(shapes: list[tuple[int, Element]], displayed: frames.Size, geometry: Geometry) -> list[Pixels]:
    """Returns a mask for each landmark. CVAT shows a video's pixels as square, so its shapes are stretched to fit."""
    stretch = (geometry.aspect, 1) if geometry.orientation.transposed else (1, geometry.aspect)
    layers = np.zeros((len(LANDMARKS), *np.divide(displayed[::-1], stretch).round().astype(int)), np.uint8)
    for landmark, shape in shapes:
        draw(layers[landmark], shape)
    return [frames.prepare(layer, displayed) for layer in layers]


@contextmanager
def _footage(export: Export, root: Element, row: Row) -> Iterator[tuple[Iterator[_NumberedFrame], Geometry]]:
    rate = row.number("frame_rate")

    def time_us(number: int, stated_us: int | None = None) -> float:
        if stated_us is None and not rate > 0:
            raise row.problem("its frames have no times, so it needs a frame_rate")
        return number * 1e6 / rate if stated_us is None else stated_us

    if (export / "images").is_dir():
        ids = {Path(image.attrib["name"]).stem: int(image.attrib["id"]) for image in root.iterfind("image")}
        files = {
            ids[file.stem] if file.stem in ids else int(file.stem.removeprefix("frame_")): file
            for file in (export / "images").iterdir()
            if not file.name.startswith(".")
        }
        stills = ((n, time_us(n), partial(frames.decode, io.BytesIO(files[n].read_bytes()))) for n in sorted(files))
        yield stills, Geometry()
        return
    for entry in export.iterdir():
        with cast(BinaryIO, entry.open("rb")) if entry.is_file() else io.BytesIO() as file:
            if is_clip(file):
                footage = read_clip(file)
                timed = ((n, time_us(n, stated_us), decode) for n, (stated_us, decode) in enumerate(footage.frames))
                yield timed, footage.geometry
                return
    raise row.problem("it has neither an images folder nor a video")
