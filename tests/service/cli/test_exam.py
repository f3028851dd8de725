"""`sonoguide exam`: what it prints, and what it writes."""

import csv
import json
import re
from pathlib import Path

import pytest
from tests.support import scans
from tests.support.exams import AGE_DAYS, MEASURED, lengths, pixel_size_mm, png, scaled_dicom


def write(folder, files):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        Path(folder, name).write_bytes(content)


def study(uid="1.2.840.1", **options):
    return {f"Doe {uid} {number}.dcm": scaled_dicom(name, uid, **options) for number, name in enumerate(MEASURED)}


def table(path):
    return list(csv.DictReader(Path(path).read_text("utf-8").splitlines()))


def test_a_folder_is_the_exam_that_the_service_gives(command, server):
    write("scan", files := study())
    status, printed, _ = command("exam", "scan", "--json", "--age-days", AGE_DAYS)
    served = server.http.post("/v1/exams", files=[("clip", x) for x in files.values()], data={"age_days": AGE_DAYS})
    assert status == 0
    scans.assert_same(json.loads(printed), served.json())


def test_the_terminal_names_the_best_files_and_the_results_name_none(command):
    write("scan", study() | {"Doe cut.png": png("head")[:200], "Doe.txt": b"notes"})
    status, printed, warned = command("exam", "scan", "--output", "out")
    assert status == 0
    assert re.search(r"Femur +good +\d\.\d\d +'scan/Doe 1.2.840.1 2.dcm'", printed)
    assert re.search(r"Thorax +missing\n", printed)
    assert re.search(r"Age: 2[12] w \d d", printed)
    assert re.findall("left out '(.*)'", warned) == ["scan/Doe.txt", "scan/Doe cut.png"]
    assert sorted(path.name for path in Path("out").iterdir()) == ["exam.csv", "exam.html", "exam.json"]
    assert not any(re.search(r"\bDoe[ .^]", path.read_text("utf-8")) for path in Path("out").iterdir())
    assert "earlier results" in command("exam", "scan", "--output", "out")[0]


def test_a_folder_of_two_studies_is_two_exams(command):
    write("scans", study() | study("1.2.840.2", scale=1.3))
    small, large = map(json.loads, command("exam", "scans", "--json")[1].splitlines())
    assert (small["name"], large["files"][0]) == ("exam-001", "scans/Doe 1.2.840.2 0.dcm")
    assert lengths(large["exam"])["hc"] == pytest.approx(1.3 * lengths(small["exam"])["hc"], rel=1e-3)


def test_each_subfolder_is_compared_and_only_the_index_says_whose_it_is(command):
    write("class/=Ada", study())
    write("class/Ben", {"head.png": png("head")})
    write("class/Cy", {})
    status, printed, warned = command(
        "exam", "--each", "class", "--pixel-size-mm", pixel_size_mm("head"), "--output", "out"
    )
    assert (status, "'class/Cy'" in warned) == (0, True)
    assert printed.splitlines()[-1].endswith("'class/Ben'")
    first, second = table("out/comparison.csv")
    assert (first["exam"], first["femur"], second["femur"], second["fl_mm"]) == ("exam-001", "good", "missing", "")
    assert float(second["hc_mm"]) == pytest.approx(float(first["hc_mm"]), rel=1e-3)
    assert table("out/index.csv")[-1] == {
        "exam": "exam-002",
        "folder": "class/Ben",
        "clip": "0",
        "file": "class/Ben/head.png",
    }
    assert [path.name for path in Path("out").iterdir() if "class/" in path.read_text("utf-8")] == ["index.csv"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["head.png", "absent.png"], "'absent.png': It cannot be read"),
        (["head.png", "--age-days", 22], "age_days"),
        (["head.png", "--pixel-size-mm", 0], "pixel_size_mm"),
        (["head.png", "--each"], "subfolder"),
        (["head.png", "--release", "none"], "release"),
        (["head.png", "--output", "out", "--format", "dicom"], "DICOM study"),
    ],
)
def test_a_refusal_is_one_line_that_names_the_cause(command, arguments, cause):
    write(".", {"head.png": png("head")})
    assert cause in command("exam", *arguments)[0]
    assert not list(Path().glob("out/*"))


def test_corrections_come_from_a_file_and_the_terminal_marks_them(command):
    write("scan", study())
    ends = [{"x": 80, "y": 100}, {"x": 230, "y": 100}]
    Path("fixes.json").write_text(
        json.dumps([{"clip": 2, "name": "fl", "calipers": ends}, {"clip": 1, "exclude": True}]), "utf-16"
    )
    status, printed, _ = command(
        "exam", "scan", "--corrections", "fixes.json", "--lmp", "2025-05-26", "--exam-date", "2025-10-27"
    )
    assert status == 0
    assert re.search(rf"Femur length: {150 * pixel_size_mm('femur'):.1f} mm .*percentile.*Corrected by hand", printed)
    assert re.search(r"File 2 \(clip 1\) .*: abdomen; .*from the file; excluded", printed)
    assert "Age from dates: 22 w 0 d, from the last period." in printed


def test_each_patient_gets_her_own_dates_from_a_table_or_her_files(command):
    for number, (name, tags) in enumerate({"007": {}, "Ada": {}, "Cy": {"LastMenstrualDate": "20250609"}}.items()):
        write(
            f"clinic/{name}",
            {"a.dcm": scaled_dicom("head", f"1.2.{number}", PatientID=name, StudyDate="20251027", **tags)},
        )
    Path("dates.csv").write_text("Our clinic\n\nFolder;GA;LMP\n7;22+3;\n;;\nADA;;26.05.2025\n", "utf-8")
    status, printed, warned = command("exam", "--each", "clinic", "--dates", "dates.csv", "--json")
    assert (status, [json.loads(line)["exam"]["given_age_days"] for line in printed.splitlines()]) == (
        0,
        [157, 154, 140],
    )
    assert "'clinic/Cy' has no row" in warned
    assert "--dates" in command("exam", "--each", "clinic", "--age", "22w")[0]


def test_a_report_that_fails_stops_nothing_else(command):
    write("clinic/a", {"head.png": png("head")})
    write("clinic/b", study())
    status, _, warned = command("exam", "--each", "clinic", "--output", "out", "--format", "dicom", "--format", "csv")
    assert (status, "DICOM" in warned) == (1, True)
    assert sorted(path.name for path in Path("out").glob("exam-*")) == ["exam-001.csv", "exam-002.csv", "exam-002.dcm"]
    assert len(table("out/comparison.csv")) == 2


def test_files_with_a_study_each_can_be_joined(command):
    write("scan", {f"{name}.dcm": scaled_dicom(name, f"1.2.{at}") for at, name in enumerate(MEASURED)})
    assert "--join-studies" in command("exam", "scan")[2]
    assert json.loads(command("exam", "scan", "--join-studies", "--json")[1])["weight_g"] == pytest.approx(
        500, rel=0.15
    )
