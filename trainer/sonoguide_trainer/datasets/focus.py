"""Converts FOCUS, which has people's ellipses of the heart and the thorax on frames of FETAL_PLANES_DB."""

import io
import re
from pathlib import Path

import numpy as np

from sonoguide.arrays import Floats, Pixels, Points
from sonoguide.errors import InvalidInput
from sonoguide.imaging import frames
from sonoguide.imaging.shapes import Ellipse
from sonoguide_trainer.datasets.outline_tables import Outline, write_outlines
from sonoguide_trainer.datasets.publishers import PublicSet
from sonoguide_trainer.datasets.still_sets import FETAL_PLANES, FOUR_CHAMBER, read_fetal_planes

_PLANE = "thorax"
_LANDMARKS = {"cardiac": "heart", "thorax": "thorax"}
_THUMBNAIL = frames.Size(64, 48)
_SAME_FRAME = 0.995  # the correlation of two thumbnails; other frames of one exam reach 0.99


class Focus(PublicSet):
    """FOCUS. It names no patients, so a frame that FETAL_PLANES_DB has here gives its ellipses to that image.

    Of the other frames, only the release's are kept, since the rest may be of test patients.
    """

    name = FOUR_CHAMBER
    address = "https://zenodo.org/records/14597550"
    pattern = r"(?P<part>training|validation|testing)/(?:images|annfiles_ellipse)/(?P<number>\d{3})\.(?P<kind>png|txt)"
    is_required = False

    def __init__(self, folder: Path, data: Path, *, subset: bool) -> None:
        super().__init__(folder, data, subset=subset)
        self._ends: dict[str, dict[str, Points]] = {}  # of each ellipse's axes, in the original's pixels
        self._sizes: dict[str, tuple[int, ...]] = {}
        self._thumbnails: dict[str, Floats] = {}

    def finish(self) -> int:
        """Writes the tables, and returns the number of images that have outlines."""
        if not super().finish():
            return 0
        if self._sizes.keys() - self._ends:
            raise InvalidInput("missing_data", f"The downloads lack ellipses of {self.name}, from {self.address}.")
        if not (self._data / FETAL_PLANES).is_dir():
            raise InvalidInput("missing_data", f"{self.name} can be prepared only after {FETAL_PLANES}.")
        known = {x.path.stem: _thumbnail(x.pixels()) for x in read_fetal_planes(self._data) if x.plane == _PLANE}
        own = []
        outlines: dict[str, list[Outline]] = {}
        for name, thumbnail in sorted(self._thumbnails.items()):
            likeness, image = max(((float(thumbnail @ each), stem) for stem, each in known.items()), default=(0, ""))
            if likeness < _SAME_FRAME and name in self._splits:
                own.append(image := name)
            else:
                (self.folder / f"{name}.jpg").unlink()
            if likeness >= _SAME_FRAME or image == name:
                ends = self._ends[name]
                outlines[image] = [Outline(image, x, "ellipse", ends[x] / self._sizes[name]) for x in ends]
        self._write_labels(own, _PLANE)
        write_outlines(self.folder / "outlines.csv", (outline for both in outlines.values() for outline in both))
        return len(outlines)

    def _add_image(self, match: re.Match[str], content: bytes) -> None:
        name = f"heart-{match['part'][:4]}-{match['number']}"
        if match["kind"] == "txt":
            self._ends[name] = _read_ellipses(content)
            return
        pixels = frames.decode(io.BytesIO(content))
        self._sizes[name] = pixels.shape[::-1]
        self._thumbnails[name] = _thumbnail(pixels)
        self._save(name, pixels, self.folder)


def _read_ellipses(content: bytes) -> dict[str, Points]:
    """Each line has a centre, two radii, the first radius's angle in degrees, and a label."""
    ends = {}
    try:
        for *numbers, label in filter(None, map(str.split, content.decode().splitlines())):
            x, y, first, second, degrees = map(float, numbers)
            cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
            ellipse = Ellipse(np.array([x, y]), first * np.array([cos, sin]), second * np.array([-sin, cos]))
            ends[_LANDMARKS[label]] = np.concatenate([ellipse.long_axis, ellipse.short_axis])
    except (ValueError, KeyError):
        raise InvalidInput("bad_download", "It is not a list of ellipses.") from None
    return ends


def _thumbnail(pixels: Pixels) -> Floats:
    """Returns a vector whose product with another is the two images' correlation."""
    levels = frames.prepare(pixels, _THUMBNAIL).ravel().astype(float)
    levels -= levels.mean()
    return levels / max(float(np.linalg.norm(levels)), 1e-9)
