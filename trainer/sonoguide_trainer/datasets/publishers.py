"""Converts public data sets from their publishers' layouts to the one that `still_sets` and the recipe read."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np
import pydicom
import SimpleITK
from PIL import Image
from pydicom.errors import InvalidDicomError

from sonoguide.arrays import Pixels
from sonoguide.errors import InvalidInput
from sonoguide.imaging import frames
from sonoguide.readers.tables import Row, read_table
from sonoguide_trainer.datasets.splits import split_of
from sonoguide_trainer.datasets.still_sets import AFRICAN_PLANES, FETAL_PLANES, HC18, HEAD_LANDMARKS, PROFILES
from sonoguide_trainer.datasets.stills import filled

RELEASE_IMAGES = Path(__file__).with_name("release_images.csv")

_MAX_WIDTH = 480
_JPEG_QUALITY = 88


class PublicSet:
    """Takes one set's files in any order, and writes them to a folder."""

    name: ClassVar[str]  # its folder in the data folder
    address: ClassVar[str]
    pattern: ClassVar[str]  # matches the end of its files' paths. `name` is an image, and `table` its table
    columns: ClassVar[tuple[str, ...]] = ()
    is_required: ClassVar[bool] = True

    def __init__(self, folder: Path, data: Path, *, subset: bool) -> None:
        self.folder = folder
        self._data = data  # which has the sets that were finished before this one
        self._subset = subset
        with RELEASE_IMAGES.open(encoding="utf-8", newline="") as file:
            listed = [row for row in csv.DictReader(file) if row["set"] == self.name]
        self._splits = {row["image"]: row["split"] for row in listed}
        self._patients = {row["image"]: row["patient"] for row in listed if row["patient"]}
        self._rows: list[Row] = []
        self._scales: dict[str, float] = {}  # how much each saved image was shrunk

    def add(self, match: re.Match[str], content: bytes) -> None:
        """Takes a file whose path matched the pattern."""
        if match.groupdict().get("table"):
            self._rows = list(read_table(io.BytesIO(content), match["table"], self.columns))
        else:
            self._add_image(match, content)

    def wants(self, match: re.Match[str]) -> bool:
        """Returns whether a matching file belongs in the data folder."""
        name = match.groupdict().get("name")
        return not (self._subset and name and self._splits) or name in self._splits

    def finish(self) -> int:
        """Writes what had to wait for all of the files. Returns the number of images, or 0 if the set was not found."""
        if self.columns and bool(self._rows) != bool(self._scales):
            lacking = "images" if self._rows else "table"
            raise InvalidInput("missing_data", f"The downloads lack the {lacking} of {self.name}, from {self.address}.")
        if self._subset and self._scales and (absent := sorted(self._splits.keys() - self._scales)):
            message = f"The download of {self.name} lacks {len(absent)} of the release's images, such as {absent[0]}."
            raise InvalidInput("missing_data", message)
        if self._rows:
            self._write_table()
        return len(self._scales)

    def _add_image(self, match: re.Match[str], content: bytes) -> None:
        self._save(match["name"], frames.decode(io.BytesIO(content)), self.folder)

    def _write_table(self) -> None:
        raise NotImplementedError

    def _write_labels(self, names: Iterable[str], plane: str) -> None:
        """Writes the table of a set that names no patients. The release's images keep their patients and splits."""
        rows = []
        for name in names:
            split = self._splits.get(name) or split_of(f"{self.name}-{name}", is_test=None)
            rows.append((name, plane, self._patients.get(name, name), "test" if split == "test" else "train"))
        _write_csv(self.folder / "labels.csv", ("image", "plane", "patient", "split"), rows)

    def _save(self, name: str, pixels: Pixels, folder: Path) -> None:
        original = Image.fromarray(pixels)
        image = _shrunk(original, Image.Resampling.LANCZOS)
        image.save(_in(folder, f"{name}.jpg"), quality=_JPEG_QUALITY)
        self._scales[name] = original.width / image.width


class FetalPlanes(PublicSet):
    """FETAL_PLANES_DB. Its table has its own test split."""

    name = FETAL_PLANES
    address = "https://zenodo.org/records/3904280"
    pattern = r"(?:Images/(?P<name>Patient\d+_Plane\w+)\.png|(?P<table>FETAL_PLANES_DB_data\.csv))"
    columns = ("image_name", "patient_num", "plane", "brain_plane", "us_machine", "train")

    def _add_image(self, match: re.Match[str], content: bytes) -> None:
        self._save(match["name"], frames.decode(io.BytesIO(content)), self.folder / "Images")

    def _write_table(self) -> None:
        rows = ([row.cells[x] for x in self.columns] for row in self._rows if row.cells["image_name"] in self._scales)
        _write_csv(self.folder / "FETAL_PLANES_DB_data.csv", self.columns, rows)


class HeadLandmarks(PublicSet):
    """The masks of FETAL_PLANES_DB's transventricular images. Their own copies of the images are stretched."""

    name = HEAD_LANDMARKS
    address = "https://zenodo.org/records/8265464"
    pattern = r"Trans-ventricular-segmentation[^/]*/SegmentationClass/(?P<name>Patient\w+)\.png"

    def _add_image(self, match: re.Match[str], content: bytes) -> None:
        mask = _shrunk(Image.open(io.BytesIO(content)).convert("RGB"), Image.Resampling.NEAREST)
        mask.save(_in(self.folder / "SegmentationClass", f"{match['name']}.png"))
        self._scales[match["name"]] = 1


class Hc18(PublicSet):
    """HC18's training set. It has no split, so the release's test exams stay test exams, and a hash splits the rest."""

    name = HC18
    address = "https://zenodo.org/records/1327317"
    pattern = (
        r"(?:training_set(?:\.zip)?/(?P<name>\d+_\d*HC)(?P<mask>_Annotation)?\.png"
        r"|(?P<table>training_set_pixel_size_and_HC\.csv))"
    )
    columns = ("filename", "pixel size(mm)", "head circumference (mm)")

    def _add_image(self, match: re.Match[str], content: bytes) -> None:
        folder = self.folder / "training_set"
        if not match["mask"]:
            self._save(match["name"], frames.decode(io.BytesIO(content)), folder)
            return
        # A thin outline would break up when it is shrunk, so it is filled first.
        mask = Image.fromarray(filled(frames.decode(io.BytesIO(content)) > 127).astype(np.uint8) * 255)
        _shrunk(mask, Image.Resampling.NEAREST).save(_in(folder, f"{match['name']}_Annotation.png"))

    def _write_table(self) -> None:
        is_test = {name.split("_")[0]: split == "test" for name, split in self._splits.items()}
        rows = []
        for row in self._rows:
            if (name := Path(row.cells["filename"]).stem) in self._scales:
                exam = name.split("_")[0]
                split = "test" if split_of(f"hc18-{exam}", is_test=is_test.get(exam)) == "test" else "train"
                pixel_size_mm = row.number("pixel size(mm)") * self._scales[name]
                rows.append((f"{name}.jpg", pixel_size_mm, row.number("head circumference (mm)"), split))
        _write_csv(self.folder / "training_set_pixel_size_and_HC.csv", (*self.columns, "split"), rows)


class AfricanPlanes(PublicSet):
    """Images from low-cost scanners in five countries. A file's name gives its patient and country."""

    name = AFRICAN_PLANES
    address = "https://zenodo.org/records/7540448"
    pattern = r"(?:(?P<name>patient\d+_[A-Z]{3}_plane\d+)\.png|(?P<table>African_planes_database\.csv))"
    columns = ("filename", "plane")
    is_required = False

    def _write_table(self) -> None:
        rows = []
        for row in self._rows:
            if (name := Path(row.cells["filename"]).stem) in self._scales:
                patient, country, _ = name.removeprefix("patient").split("_")
                rows.append((name, row.cells["plane"].lower().removeprefix("fetal "), country, f"{country}-{patient}"))
        _write_csv(self.folder / "labels.csv", ("image", "plane", "country", "patient"), rows)


class Profiles(PublicSet):
    """First-trimester facial profiles. One that is marked non-standard is taken only if the release has it."""

    name = PROFILES
    address = "https://data.mendeley.com/datasets/n2rbrb9t4f"
    pattern = r"(?P<kind>Standard|Non-standard)/(?P<number>\d+)\.png"
    is_required = False

    def wants(self, match: re.Match[str]) -> bool:
        """Returns whether a matching file belongs in the data folder."""
        return f"profile-{match['number']}" in self._splits or (match["kind"] == "Standard" and not self._subset)

    def finish(self) -> int:
        """Writes the table, and returns the number of images."""
        if count := super().finish():
            self._write_labels(sorted(self._scales), "profile")
        return count

    def _add_image(self, match: re.Match[str], content: bytes) -> None:
        pixels = frames.decode(io.BytesIO(content))
        self._save(f"profile-{match['number']}", pixels[len(pixels) // 9 :], self.folder)  # without the heading


class HeadVolumes(PublicSet):
    """UCL's four heads. Each is a folder of DICOM slices, in the order of their names."""

    name = "head-volumes"
    address = "https://github.com/surgical-vision/FetalUltrasoundSimulator-Unity-GameVersion"
    pattern = r"(?P<volume>2[1345]w)_post_reg_fid\+mask/(?P<slice>[^/]+)\.dcm"
    shape: ClassVar = (153, 232, 211)  # the recipe's marks hold only on this grid, of 0.5 mm

    def __init__(self, folder: Path, data: Path, *, subset: bool) -> None:
        super().__init__(folder, data, subset=subset)
        self._slices: Mapping[str, dict[str, np.ndarray]] = defaultdict(dict)

    def _add_image(self, match: re.Match[str], content: bytes) -> None:
        try:
            self._slices[match["volume"]][match["slice"]] = pydicom.dcmread(io.BytesIO(content)).pixel_array
        except (InvalidDicomError, AttributeError):
            raise InvalidInput("bad_download", "It is not a DICOM image.") from None

    def finish(self) -> int:
        """Writes each volume as a NRRD file, and returns their number."""
        if 0 < len(self._slices) < 4:
            raise InvalidInput(
                "missing_data", f"Of UCL's four volumes, the downloads have only {', '.join(self._slices)}."
            )
        for name, slices in self._slices.items():
            if {(len(slices), *pixels.shape) for pixels in slices.values()} != {self.shape}:
                count, rows, columns = self.shape
                raise InvalidInput(
                    "bad_volume", f"Volume {name} must have {count} slices of {columns} × {rows} pixels."
                )
            image = SimpleITK.GetImageFromArray(np.stack([slices[each] for each in sorted(slices)]))
            image.SetSpacing([0.5] * 3)
            SimpleITK.WriteImage(image, _in(self.folder, f"{name}.nrrd"), useCompression=True)
        return len(self._slices)


def is_unused(path: str) -> bool:
    """Returns whether a path is in the large part of the head landmarks' download that training does not read."""
    if re.search("Trans-thalamic|Trans-cerebellum|Diverse Fetal Head", path, re.IGNORECASE):
        return True
    last_mention = re.fullmatch("(?i).*Trans-ventricular(.*)", path)
    return last_mention is not None and not re.match(r"(?i)\.zip$|-segmentation", last_mention[1])


def _shrunk(image: Image.Image, method: Image.Resampling) -> Image.Image:
    size = (_MAX_WIDTH, round(_MAX_WIDTH * image.height / image.width))
    return image.resize(size, method) if image.width > _MAX_WIDTH else image


def _in(folder: Path, name: str) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    return folder / name


def _write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])
