"""`sonoguide train evaluate` on a user's own folder, and `rescore`."""

import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image
from tests.support import servers
from typer.testing import CliRunner

from sonoguide.errors import InvalidInput
from sonoguide.releases.repository import read_manifest
from sonoguide.sensors import rotations
from sonoguide.simulation import phantom
from sonoguide_trainer.cli import app
from sonoguide_trainer.datasets.labelled_folder import read_labelled_folder
from sonoguide_trainer.labels import PLANES

HEAD_MM = 219.9  # at 0.4 mm a pixel


def draw(path, target):
    rng = np.random.default_rng(0)
    pixels = phantom.render(target, rotations.from_degrees([0, 0, 0]), rng) if target else np.zeros((240, 320), "u1")
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.mark.slow
def test_a_labelled_folder_gets_scores_a_confusion_matrix_and_a_sheet_of_errors(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, target in {"a": "head", "b": "head", "Jane Doe/c": "femur", "d": "abdomen", "e": None}.items():
        draw(tmp_path / f"ours/{name}.png", target)
    (tmp_path / "ours/cut.png").write_bytes((tmp_path / "ours/a.png").read_bytes()[:2000])
    rows = [
        "a.png;Trans-ventricular;0,4;219,9",
        "B;Head;0,4;150",
        "c;abdomen;;",
        "d;abdomen;;",
        "e;spine;;",
        "cut;femur;;",
    ]
    (tmp_path / "ours/labels.csv").write_text("\n".join(["Image;Plane;Pixel size (mm);HC_mm", *rows]))
    draw(tmp_path / "sheets/errors-07.png", None)

    report = json.loads(run("evaluate", "--data", "ours", "--output", "sheets", "--json"))
    scores = {score["name"]: (score["value"], score["cases"]) for score in report["scores"]}
    assert scores["Plane right"] == (0.75, 4)
    assert scores["Main plane wrong, and not unknown"] == (0.25, 4)
    assert scores["Other views called unknown"] == (1, 1)
    assert scores["HC, median error in %"] == (pytest.approx(50 * (HEAD_MM / 150 - 1), abs=3), 2)
    counts = {(truth, answer): n for truth, row in report["confusion"].items() for answer, n in row.items() if n}
    assert counts == {
        ("brain_transventricular", "brain_transventricular"): 1,
        ("brain", "brain_transventricular"): 1,
        ("abdomen", "femur"): 1,
        ("abdomen", "abdomen"): 1,
        ("spine", "unknown"): 1,
    }
    length, plane = report["errors"]
    assert re.fullmatch(r"HC 2\d\d\.\d mm, not 150\.0 mm", *length["what"])
    assert plane == {"number": 2, "file": "ours/Jane Doe/c.png", "what": ["abdomen taken for femur"]}
    assert re.search(r"(?s)right for them: spine.*cut\.png' is not scored", " ".join(report["notes"]))

    assert {path.name for path in tmp_path.iterdir()} == {"ours", "sheets"}
    (sheet,) = (tmp_path / "sheets").iterdir()
    outlined = (np.asarray(Image.open(sheet)) == (0, 255, 0)).all(axis=2)
    assert [tile.any() for tile in np.hsplit(outlined, 3)] == [True, True, False]


def test_subfolders_name_the_planes_and_nothing_is_written_unasked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, target in {"Fetal femur/p1/a": "femur", "Fetal femur/b": "head", "loose": "head"}.items():
        draw(tmp_path / f"{name}.png", target)
    before = set(tmp_path.rglob("*"))
    printed = run("evaluate", "--data", ".")
    assert "| Plane right | real | 2 | 0.5 |" in printed
    counts = (int(label in ("brain_transventricular", "femur")) for label in read_manifest(servers.REPOSITORY).labels)
    assert f"| femur | {' | '.join(map(str, counts))} |" in printed
    assert "1 files are in no plane's subfolder" in printed
    assert set(tmp_path.rglob("*")) == before


def test_only_test_rows_are_scored_if_there_are_any(tmp_path):
    for name in "ab":
        draw(tmp_path / f"{name}.png", None)
    (tmp_path / "labels.csv").write_text("image,plane,split,FL [mm],Femur mm\na,femur,train,,\nb,4 CH,Test,31,31")
    (file,), (split, column) = read_labelled_folder(tmp_path, [*PLANES, "4_ch"])
    assert (file.path.name, file.allowed, file.lengths_mm) == ("b.png", ("4_ch",), {"fl": 31})
    assert "1 of 2 rows" in split
    assert "not read: 'femur mm'" in column


def test_every_problem_of_a_table_is_named_at_once(tmp_path):
    for name in ("a", "x/b", "y/b"):
        draw(tmp_path / f"{name}.png", None)
    rows = ["image,plane,pixel_size_mm,fl_mm,ac", "a,abdomn,,,", "b,femur,300,,", "z,,,long,", "A.PNG,femur,,,"]
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    with pytest.raises(InvalidInput, match="There are 8 problems") as refusal:
        read_labelled_folder(tmp_path, PLANES)
    causes = [
        "line 2: .* misspelling of abdomen",
        "'ac' needs its unit",
        "line 3: 'b': 2 files",
        "line 3: the 'pixel_size_mm' cell",
        "line 4: 'z': there is no such",
        "line 4: the plane needs a name",
        "line 4: the 'fl_mm' cell",
        "line 5: an earlier row",
    ]
    assert all(map(re.search, causes, refusal.value.message.splitlines()[1:]))


def test_a_folder_with_no_labels_is_told_what_it_needs(tmp_path):
    draw(tmp_path / "a.png", None)
    with pytest.raises(InvalidInput, match=r"needs a labels\.csv"):
        read_labelled_folder(tmp_path, PLANES)


@pytest.mark.slow
def test_rescoring_changes_only_the_scores(toy_data, tmp_path):
    repository = shutil.copytree(servers.REPOSITORY, tmp_path / "models")
    stored = json.loads((repository / "manifest.json").read_bytes())
    stored["recipe"]["evaluation"]["look_alikes"] = 2
    (repository / "manifest.json").write_text(json.dumps(stored))
    before = read_manifest(repository)
    printed = run("rescore", "--data", toy_data, "--model-repository", repository, "--no-scans")
    after = read_manifest(repository)
    assert after.model_copy(update={"scores": before.scores}) == before
    old, new = ({score.name: score for score in manifest.scores} for manifest in (before, after))
    assert old["All six planes, accuracy"].cases > new["All six planes, accuracy"].cases == 13
    assert all(new[name] == score for name, score in old.items() if name.startswith("Phantom"))
    assert "| All six planes, accuracy |" in printed
