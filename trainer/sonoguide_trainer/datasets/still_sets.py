"""Reads the sets of stills in a data folder. No patient is in two splits."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from sonoguide.anatomy import ANATOMIES, UNKNOWN, anatomy_of
from sonoguide.anatomy.head import HEAD
from sonoguide.errors import InvalidInput
from sonoguide.readers.tables import Row, read_table
from sonoguide_trainer.datasets.outline_tables import SHIPPED, Outline, read_outlines
from sonoguide_trainer.datasets.splits import split_of
from sonoguide_trainer.datasets.stills import Still
from sonoguide_trainer.labels import PLANES, planes_named

FETAL_PLANES = "fetal-planes"
HEAD_LANDMARKS = "head-landmarks"
HC18 = "hc18"
AFRICAN_PLANES = "african-planes"
FOUR_CHAMBER = "four-chamber"
PROFILES = "profiles"
NOT_FETAL = "not-fetal"

_BRAIN = "fetal brain"
_UNKNOWN_GROUPS = {"other": "other", "maternal cervix": "cervix"}


def read_stills(data: Path, folders: Sequence[Path] = (), outlines: Sequence[Path] = ()) -> list[Still]:
    """Returns every still, with its outlines. FETAL_PLANES_DB and HC18 must be in `data`.

    `folders` and `outlines` name a user's own images and tables there.
    """
    stills = [*read_fetal_planes(data), *_hc18(data / HC18)]
    optional = [Path(name) for name in (AFRICAN_PLANES, FOUR_CHAMBER, PROFILES) if (data / name).is_dir()]
    for folder in (*optional, *folders):
        stills += _labelled(data / folder)
    for path in sorted(_images(data / NOT_FETAL).values()):  # these have no patient ids, so they are only for training
        stills.append(Still(NOT_FETAL, path, f"{NOT_FETAL}-{path.stem}", "train", (UNKNOWN,), group=NOT_FETAL))

    drawn: dict[str, dict[str, Outline]] = defaultdict(dict)
    for table in (
        *sorted(SHIPPED.glob("*.csv")),
        *data.glob(f"{FOUR_CHAMBER}/outlines.csv"),
        *(data / path for path in outlines),
    ):
        for outline in read_outlines(table):
            drawn[_stem(outline.image)][outline.landmark] = outline
    return [replace(still, outlines=_own(still, drawn[still.path.stem.lower()])) for still in stills]


def _own(still: Still, outlines: dict[str, Outline]) -> tuple[Outline, ...]:
    landmarks = ANATOMIES[still.anatomy].landmarks if still.anatomy else ()
    return tuple(outlines[landmark.name] for landmark in landmarks if landmark.name in outlines)


def read_fetal_planes(data: Path) -> Iterator[Still]:
    """Yields FETAL_PLANES_DB's stills, without their outlines."""
    folder = data / FETAL_PLANES
    images = _images(folder / "Images")
    masks = _images(data / HEAD_LANDMARKS / "SegmentationClass")
    columns = ("image_name", "patient_num", "plane", "brain_plane", "us_machine", "train")
    for row in _rows(folder / "FETAL_PLANES_DB_data.csv", columns):
        name = row.cells["image_name"].lower()
        patient = f"planes-{row.number('patient_num'):.0f}"
        kind = row.cells["plane"].lower()
        planes = planes_named(row.cells["brain_plane"] if kind == _BRAIN else kind)
        if len(planes) != 1 or name not in images or row.number("train") not in (0, 1):
            raise row.problem("the plane is unknown, the image is missing or 'train' is neither 0 nor 1")
        anatomy = HEAD if kind == _BRAIN else anatomy_of(planes[0])
        yield Still(
            FETAL_PLANES,
            images[name],
            patient,
            split_of(patient, is_test=row.number("train") == 0),
            planes,
            anatomy.name if anatomy else None,
            group=_UNKNOWN_GROUPS.get(kind, ""),
            machine=row.cells["us_machine"],
            mask_path=masks.get(name),
        )


def _hc18(folder: Path) -> Iterator[Still]:
    images = _images(folder / "training_set")
    columns = ("filename", "pixel size(mm)", "head circumference (mm)")
    for row in _rows(folder / "training_set_pixel_size_and_HC.csv", columns):
        name = _stem(row.cells["filename"])
        if name not in images or f"{name}_annotation" not in images:
            raise row.problem("the image or its annotation is missing")
        exam = f"hc18-{name.split('_')[0]}"
        yield Still(
            HC18,
            images[name],
            exam,
            split_of(exam, is_test=_is_test(row)),
            HEAD.measured_planes,
            HEAD.name,
            mask_path=images[f"{name}_annotation"],
            pixel_size_mm=row.number("pixel size(mm)"),
            perimeter_mm=row.number("head circumference (mm)"),
        )


def _labelled(folder: Path) -> Iterator[Still]:
    """Yields the images that a `labels.csv` lists. If it has no `split` column, none of them is for testing."""
    images = _images(folder)
    for row in _rows(folder / "labels.csv", ("image", "plane", "patient")):
        name = _stem(row.cells["image"])
        if not (planes := planes_named(row.cells["plane"])) or name not in images:
            raise row.problem(f"the image is missing, or the plane is not one of {', '.join(PLANES)}, brain")
        patient = f"{folder.name}-{row.cells['patient'].lower()}"
        anatomy = anatomy_of(planes[0])
        split = split_of(patient, is_test=bool(_is_test(row)))
        group = row.cells.get("country", "")
        yield Still(folder.name, images[name], patient, split, planes, anatomy.name if anatomy else None, group)


def _is_test(row: Row) -> bool | None:
    if (split := row.cells.get("split")) is None:
        return None
    if split.lower() not in ("train", "test"):
        raise row.problem("'split' is neither train nor test")
    return split.lower() == "test"


def _rows(path: Path, columns: tuple[str, ...]) -> list[Row]:
    if not path.is_file():
        raise InvalidInput("missing_data", f"The data folder has no {path.parent.name}/{path.name}.")
    with path.open("rb") as file:
        return list(read_table(file, path.name, columns))


def _images(folder: Path) -> dict[str, Path]:
    return {path.stem.lower(): path for path in folder.glob("*") if _stem(path.name) != path.name.lower()}


def _stem(name: str) -> str:
    return name.lower().removesuffix(".png").removesuffix(".jpg").removesuffix(".jpeg")
