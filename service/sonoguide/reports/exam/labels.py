"""Saves what a person corrected in an exam as a folder of labelled stills, which training reads."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from sonoguide.anatomy import anatomy_of
from sonoguide.imaging import frames
from sonoguide.messages import Correction, ExamOptions, ExamPicture, IllustratedExam, Preview
from sonoguide.stores.files import whole_or_absent, write_text

_LABEL_COLUMNS = ("image", "plane", "patient")
_OUTLINE_COLUMNS = ("image", "landmark", "shape", "points")


def save_labels(exam: IllustratedExam, options: ExamOptions, folder: Path) -> int:
    """Adds each picture whose plane or calipers a person set to the folder, and returns how many there are.

    The exam must have previews. Whatever an earlier call saved of the same exam is replaced.
    """
    labels = []
    outlines = []
    for number, (picture, preview) in enumerate(_corrected(exam, options.corrections), start=1):
        name = f"{exam.id}-{number:03}.png"
        pixels = frames.decode(io.BytesIO(preview.jpeg))
        with whole_or_absent(folder / name) as draft:
            draft.write_bytes(frames.encode_png(pixels[::-1] if options.upside_down else pixels))
        labels.append({"image": name, "plane": picture.label, "patient": exam.id})
        if outline := _outline(picture, preview, upside_down=options.upside_down):
            outlines.append({"image": name, **outline})
    _replace_rows(folder / "labels.csv", _LABEL_COLUMNS, exam.id, labels)
    _replace_rows(folder / "outlines.csv", _OUTLINE_COLUMNS, exam.id, outlines)
    for stale in set(folder.glob(f"{exam.id}-*.png")) - {folder / row["image"] for row in labels}:
        stale.unlink()
    return len(labels)


def _corrected(exam: IllustratedExam, corrections: Sequence[Correction]) -> Iterator[tuple[ExamPicture, Preview]]:
    """The other pictures hold only the models' own answers, which would teach them nothing."""
    for file in (file for file in exam.files if file.status != "excluded"):
        named_planes = {each.label for each in corrections if each.clip == file.clip}
        for picture in file.pictures:
            if picture.preview and (picture.corrected or picture.label in named_planes):
                yield picture, picture.preview
            named_planes.discard(picture.label)  # a plane's first picture is the one that the person saw


def _outline(picture: ExamPicture, preview: Preview, *, upside_down: bool) -> dict[str, str] | None:
    anatomy = anatomy_of(picture.label)
    # A head's first measurement is its whole ellipse. A diameter alone gives no outline.
    if anatomy is None or anatomy.main_length is None or anatomy.main_length.name not in picture.corrected:
        return None
    points = np.array([(point.x, point.y) for point in picture.calipers[anatomy.main_length.name]])
    window = np.reshape(preview.window, (2, 2))
    fractions = (points - window[0]) / (window[1] - window[0])
    if upside_down:
        fractions[:, 1] = 1 - fractions[:, 1]
    shape = "ellipse" if anatomy.outline.shape == "ellipse" else "line"
    return {"landmark": anatomy.outline.name, "shape": shape, "points": " ".join(f"{x:.4f}" for x in fractions.flat)}


def _replace_rows(path: Path, columns: Sequence[str], exam_id: str, rows: Sequence[Mapping[str, str]]) -> None:
    """Keeps every other line as it is, so that a user's own edits to the table survive."""
    lines = path.read_text("utf-8-sig").splitlines() if path.exists() else [",".join(columns)]
    text = io.StringIO()
    text.writelines(f"{line}\n" for line in lines if not line.lstrip('"').startswith(f"{exam_id}-"))
    csv.DictWriter(text, columns, lineterminator="\n").writerows(rows)
    write_text(path, text.getvalue())
