"""`sonoguide exam --save-labels` turns a person's corrections into stills and outlines that training reads."""

import json

import numpy as np
import pytest
from tests.support import exams, servers

from sonoguide.imaging import frames
from sonoguide.imaging.shapes import fit_shaft
from sonoguide.readers.tables import read_table
from sonoguide_trainer.datasets.outline_tables import read_outlines

pytestmark = pytest.mark.slow

ENDS = np.array([[90, 100], [230, 110]])


def save(folder, corrections, *flags):
    (folder / "corrections.json").write_text(json.dumps(corrections))
    arguments = ["--corrections", "corrections.json", "--save-labels", "labels", *flags]
    result = servers.sonoguide("exam", "scan", *arguments, cwd=folder)
    assert result.returncode == 0, result.stderr
    with (folder / "labels/labels.csv").open("rb") as file:
        return {row.cells["image"]: row.cells["plane"] for row in read_table(file, "labels", ("image", "plane"))}


@pytest.mark.parametrize("upside_down", [False, True])
def test_only_what_was_corrected_is_saved_the_right_way_up(tmp_path, upside_down):
    (tmp_path / "scan").mkdir()
    for number, target in enumerate(("abdomen", "femur", "head")):
        still = exams.still(target)
        (tmp_path / f"scan/Jane {number}.png").write_bytes(frames.encode_png(still[::-1] if upside_down else still))
    calipers = [{"x": x, "y": 240 - y if upside_down else y} for x, y in ENDS.tolist()]
    corrections = [{"clip": 0, "label": "thorax"}, {"clip": 1, "name": "fl", "calipers": calipers}]
    flags = ["--upside-down"] * upside_down

    labels = save(tmp_path, corrections, *flags)
    assert list(labels.values()) == ["thorax", "femur"]
    (outline,) = read_outlines(tmp_path / "labels/outlines.csv")
    assert labels[outline.image] == outline.landmark == "femur"
    ends = fit_shaft(np.argwhere(outline.mask(frames.Size(320, 240)) > 127)[:, ::-1] + 0.5).ends
    assert np.sort(ends, axis=0) == pytest.approx(ENDS, abs=2)
    with (tmp_path / "labels" / outline.image).open("rb") as file:
        saved = frames.prepare(frames.decode(file), frames.Size(320, 240))
    assert np.corrcoef(saved.ravel(), exams.still("femur").ravel())[0, 1] > 0.9
    assert not any(b"Jane" in path.read_bytes() or "Jane" in path.name for path in (tmp_path / "labels").iterdir())

    again = save(tmp_path, corrections[:1], *flags)
    assert list(again.values()) == ["thorax"]
    assert {path.name for path in (tmp_path / "labels").glob("*.png")} == set(again)
