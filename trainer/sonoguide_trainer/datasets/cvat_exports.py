"""Opens one CVAT export, a folder or a zip, and finds the frames that its annotations belong to."""

import io
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import BinaryIO, cast
from xml.etree import ElementTree

from sonoguide.arrays import Pixels
from sonoguide.errors import InvalidInput
from sonoguide.imaging.geometry import Geometry
from sonoguide.readers.formats import is_clip, read_clip
from sonoguide_trainer.datasets.cvat_shapes import annotated_frames, landmark_of, shapes_by_frame
from sonoguide_trainer.labels import TARGETS, standard_layers

# A frame's number in the annotations, its time in microseconds if the file states one, and its decoder.
NumberedFrame = tuple[int, int | None, Callable[[], Pixels]]

_Entry = Path | zipfile.Path


class Export:
    """An export in "CVAT for video 1.1" or "CVAT for images 1.1"."""

    def __init__(self, path: Path) -> None:
        self._folder: _Entry = path if path.is_dir() else zipfile.Path(path)
        self._root = ElementTree.fromstring((self._folder / "annotations.xml").read_bytes())
        self._names = {int(image.attrib["id"]): image.attrib["name"] for image in self._root.iterfind("image")}
        self._annotated = annotated_frames(self._root)
        self.shapes = shapes_by_frame(self._root)

    @cached_property
    def landmarks(self) -> set[int]:
        """Returns the landmarks that the task has a label for.

        With no list of labels, these are the ones that it draws and those of every standard plane.
        """
        if listed := [landmark_of(name.text) for name in self._root.iterfind("meta//label/name")]:
            return {index for index in listed if index is not None}
        drawn = {index for shapes in self.shapes.values() for index, _ in shapes}
        return drawn.union(*map(standard_layers, TARGETS))

    @property
    def labels(self) -> list[str]:
        """Returns the labels that its shapes have, as the user wrote them."""
        return sorted({label for each in self._root.iter() if (label := each.get("label"))})

    @property
    def may_be_stills(self) -> bool:
        """Returns whether it holds images, and nothing in the annotations says that they are a video's frames."""
        is_video = self._root.find("track") is not None or self._root.findtext("meta//mode") == "interpolation"
        return bool(self._images) and not is_video

    def number_of(self, image: str) -> int:
        """Returns the number of the image with this name. Its folder and its ending may be left out."""
        wanted = image.replace("\\", "/").lower()
        if len(numbers := self._numbers_by_name.get(wanted, set())) != 1:
            raise InvalidInput("bad_clip", f"{len(numbers) or 'none'} of the export's images have that name")
        return min(numbers)

    def still(self, number: int) -> NumberedFrame:
        """Returns one of its images."""
        if number not in self._images:
            raise InvalidInput("bad_clip", f"the file of its image number {number} is missing")
        return number, None, partial(_decode, self._images[number])

    @contextmanager
    def frames(self) -> Iterator[tuple[Iterator[NumberedFrame], Geometry]]:
        """Opens the frames that the task covers, from its images or else from a video beside the annotations."""
        if self._images:
            yield (self.still(number) for number in sorted(self._images) if number in self._annotated), Geometry()
            return
        for entry in self._folder.iterdir():
            with cast(BinaryIO, entry.open("rb")) if entry.is_file() else io.BytesIO() as file:
                if is_clip(file):
                    footage = read_clip(file)
                    numbered = ((number, *frame) for number, frame in enumerate(footage.frames))
                    yield (frame for frame in numbered if frame[0] in self._annotated), footage.geometry
                    return
        raise InvalidInput("bad_clip", "it has neither images nor a video")

    @cached_property
    def _numbers_by_name(self) -> dict[str, set[int]]:
        numbers: dict[str, set[int]] = {}
        for number, name in self._names.items():
            path = PurePosixPath(name.lower())
            for spelling in (str(path), str(path.with_suffix("")), path.name, path.stem):
                numbers.setdefault(spelling, set()).add(number)
        return numbers

    @cached_property
    def _images(self) -> dict[int, _Entry]:
        """Returns the image files by their numbers. They are in `images`, or else beside the annotations."""
        has_folder = (self._folder / "images").is_dir()
        files = dict(_files_in(self._folder / "images" if has_folder else self._folder))
        by_name = {
            number: file
            for number, name in self._names.items()
            if (file := files.get(name) or files.get(str(PurePosixPath(name).with_suffix(""))))
        }
        numbered = {int(name[6:]): file for name, file in files.items() if name[:6] == "frame_" and name[6:].isdigit()}
        return by_name or (numbered if has_folder else {})


def _files_in(folder: _Entry, prefix: str = "") -> Iterator[tuple[str, _Entry]]:
    """Yields each file twice: by its path in the folder with its ending, and without."""
    for entry in (entry for entry in folder.iterdir() if not entry.name.startswith(".")):
        if entry.is_dir():
            yield from _files_in(entry, f"{prefix}{entry.name}/")
        else:
            yield from ((prefix + name, entry) for name in (entry.name, entry.stem))


def _decode(entry: _Entry) -> Pixels:
    return next(read_clip(io.BytesIO(entry.read_bytes())).frames)[1]()
