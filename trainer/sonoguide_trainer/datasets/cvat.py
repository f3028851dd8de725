"""Reads a site's annotated clips and stills: a `clips.csv` that lists CVAT's exports."""

import hashlib
import zipfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, cast, get_args
from xml.etree.ElementTree import Element, ParseError

import numpy as np

from sonoguide.anatomy import Target
from sonoguide.arrays import Pixels
from sonoguide.errors import InvalidInput, SonoguideError
from sonoguide.imaging import frames
from sonoguide.imaging.geometry import Geometry
from sonoguide.messages import Setup
from sonoguide.readers.tables import Row, read_table
from sonoguide.step.observations import LazyFrame, Observation
from sonoguide.step.preparation import PreparedStep, prepared_steps
from sonoguide.timing import STEPS_PER_SECOND
from sonoguide_trainer.datasets.cvat_exports import Export, NumberedFrame
from sonoguide_trainer.datasets.cvat_shapes import draw
from sonoguide_trainer.datasets.problems import Problems
from sonoguide_trainer.datasets.splits import Split, split_of
from sonoguide_trainer.labels import LANDMARKS, OUTLINES, TARGETS, layers_of, standard_layers


@dataclass(frozen=True, eq=False)
class AnnotatedClip:
    """A clip's frames and masks, at 6 Hz and at the model's size. A still is a clip of one frame."""

    patient: str
    split: Split
    anatomy: Target
    frames: Pixels
    masks: Pixels  # steps × LANDMARKS × rows × columns
    labelled: tuple[bool, ...]  # a landmark that the CVAT task has no label for is unknown, not absent
    chosen: int  # the step that the sonographer kept
    label: float  # for the supervised baseline; NaN if there is none
    originals: tuple[tuple[Pixels, Pixels], ...]  # a frame a second, and at least one, at full size with its outline

    @property
    def lacking_labels(self) -> list[str]:
        """Returns the landmarks of its anatomy's standard plane that the CVAT task has no label for."""
        return [LANDMARKS[index] for index in standard_layers(self.anatomy) if not self.labelled[index]]

    @property
    def is_fully_labelled(self) -> bool:
        """Returns whether each landmark of the anatomy's standard plane is known to be either present or absent."""
        return not self.lacking_labels

    @property
    def digest(self) -> str:
        """Returns a digest of the patient, the frames and the masks."""
        return hashlib.sha256(self.patient.encode() + self.frames.tobytes() + self.masks.tobytes()).hexdigest()


class Site(NamedTuple):
    """What could be read of a site's folder."""

    clips: list[AnnotatedClip]
    problems: Problems
    unread_rows: int | None  # how many rows gave no clip, or None if the table itself could not be read to its end


def read_annotated_clips(folder: Path, size: frames.Size) -> list[AnnotatedClip]:
    """Reads each clip that the folder's `clips.csv` lists. A refusal names every problem."""
    site = read_site(folder, size)
    site.problems.raise_all()
    return site.clips


def read_site(folder: Path, size: frames.Size) -> Site:
    """Reads as much of the folder as it can, and notes every problem."""
    if not (folder / "clips.csv").is_file():
        raise InvalidInput("missing_data", "The folder of annotated clips has no clips.csv.")
    problems = Problems()
    rows: list[Row] = []
    with (folder / "clips.csv").open("rb") as file, problems.noted():
        rows.extend(read_table(file, "clips.csv", ("clip", "patient")))
    is_whole = not problems
    open_export = lru_cache(maxsize=1)(Export)  # the rows of one export's stills follow each other
    by_row = [_RowReader(folder, row, size, problems).read(open_export) for row in rows]
    clips = [clip for own in by_row for clip in own]
    if len({(clip.patient, clip.split) for clip in clips}) > len({clip.patient for clip in clips}):
        problems.add(InvalidInput("bad_table", "In clips.csv, one patient's clips are in different splits."))
    return Site(clips, problems, by_row.count([]) if is_whole else None)


class _RowReader:
    """Reads one row. After a problem it goes on with a stand-in value where it can, to find the row's other ones."""

    def __init__(self, folder: Path, row: Row, size: frames.Size, problems: Problems) -> None:
        self._path = folder / row.cells["clip"].replace("\\", "/")
        self._row = row
        self._size = size
        self._problems = problems
        self._patient = row.cells["patient"].lower()
        self._split = row.cells.get("split", "").lower()
        self._rate, self._chosen, self._label = map(self._number, ("frame_rate", "chosen_frame", "label"))
        if not self._patient:
            self._note("it needs a patient")
        if self._split not in ("", *get_args(Split)):
            self._note("its split must be train, validation, test or empty")

    def read(self, open_export: Callable[[Path], Export]) -> list[AnnotatedClip]:
        """Returns the row's one clip, or a clip for each of its stills."""
        try:
            export = open_export(self._path)
            clips = [clip for steps, geometry in self._runs(export) if (clip := self._clip(export, steps, geometry))]
        except (OSError, zipfile.BadZipFile, ParseError, ValueError, KeyError):
            self._note("it is no CVAT 1.1 export with a whole annotations.xml")
            return []
        except SonoguideError as error:
            self._note(error.message.rstrip("."))
            return []
        if not clips:
            found = ", ".join(map(repr, export.labels)) or "none"
            self._note(f"no frame has a shape labelled {', '.join(LANDMARKS)}. The export's labels are: {found}")
        return clips

    def _runs(self, export: Export) -> Iterator[tuple[Iterator[PreparedStep], Geometry]]:
        if image := self._row.cells.get("image"):
            yield self._steps([export.still(export.number_of(image))]), Geometry()
        elif export.may_be_stills and np.isnan(self._rate):
            yield from ((self._steps([export.still(number)]), Geometry()) for number in sorted(export.shapes))
        else:
            with export.frames() as (numbered, geometry):
                yield self._steps(numbered), geometry

    def _steps(self, numbered: Iterable[NumberedFrame]) -> Iterator[PreparedStep]:
        def observations() -> Iterator[Observation]:
            rate = self._rate if 0 < self._rate < np.inf else None
            for index, (number, time_us, decode) in enumerate(numbered):
                if time_us is None:
                    if rate is None and index:
                        self._note("its frames are of a video and have no times, so it needs a frame_rate above 0")
                    time_us = round(number * 1e6 / (rate or STEPS_PER_SECOND))
                yield Observation(number, LazyFrame(time_us, decode))

        return prepared_steps(observations(), Setup(), self._size)

    def _clip(self, export: Export, steps: Iterable[PreparedStep], geometry: Geometry) -> AnnotatedClip | None:
        numbers = []
        pictures = []
        masks = []
        originals = []
        for step in steps:
            crop = step.cropped.crop
            numbers.append(step.state.sequence)
            pictures.append(step.frame)
            layers = _layers(export.shapes.get(step.state.sequence, []), crop.frame, geometry)
            masks.append([crop.prepare(layer, self._size) for layer in layers])
            latest = crop.kept.cut(step.cropped.pixels), [crop.kept.cut(layers[index]) for index in OUTLINES]
            if len(pictures) % STEPS_PER_SECOND == 0:
                originals.append(latest)
        if not np.any(masks):
            return None
        areas = np.sum(masks, axis=(0, 2, 3))
        anatomy = max(TARGETS, key=lambda target: areas[layers_of(target)].sum())
        return AnnotatedClip(
            self._patient,
            cast(Split, self._split) or split_of(f"clip-{self._patient}", is_test=None),
            anatomy,
            np.stack(pictures),
            np.array(masks),
            tuple(index in export.landmarks or index not in layers_of(anatomy) for index in range(len(LANDMARKS))),
            len(numbers) - 1 if np.isnan(self._chosen) else int(np.abs(np.subtract(numbers, self._chosen)).argmin()),
            self._label,
            tuple((pixels, outlines[TARGETS.index(anatomy)]) for pixels, outlines in originals or [latest]),
        )

    def _number(self, column: str) -> float:
        with self._problems.noted(self._path):
            return self._row.number(column)
        return np.nan

    def _note(self, cause: str) -> None:
        self._problems.add(self._row.problem(cause), self._path)


def _layers(shapes: list[tuple[int, Element]], displayed: frames.Size, geometry: Geometry) -> list[Pixels]:
    """Returns a mask for each landmark. CVAT shows a video's pixels as square, so its shapes are stretched to fit."""
    stretch = (geometry.aspect, 1) if geometry.orientation.transposed else (1, geometry.aspect)
    layers = np.zeros((len(LANDMARKS), *np.divide(displayed[::-1], stretch).round().astype(int)), np.uint8)
    for landmark, shape in shapes:
        draw(layers[landmark], shape)
    return [frames.prepare(layer, displayed) for layer in layers]
