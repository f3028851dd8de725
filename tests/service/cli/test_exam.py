"""`sonoguide exam`: what it prints, and what it writes."""

import csv
import json
import re
import subprocess
from pathlib import Path

import pydicom
import pytest
from tests.support import scans, servers
from tests.support.exams import AGE_DAYS, lengths, pixel_size_mm, png, scaled_dicom
from tests.support.medical_files import PATIENT

from sonoguide.anatomy import ANATOMIES


def write(folder, files):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        Path(folder, name).write_bytes(content)


def study(uid="1.2.840.1", **options):
    return {f"Doe {uid} {number}.dcm": scaled_dicom(name, uid, **options) for number, name in enumerate(ANATOMIES)}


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


def test_dcmtk_reads_the_structured_report(command):
    write("scan", study(PatientID="p7"))
    command("exam", "scan", "--age-days", AGE_DAYS, "--output", "out", "--format", "dicom", "--format", "json")
    exam = json.loads(Path("out/exam.json").read_text("utf-8"))
    dump = subprocess.run(
        [servers.tool("dsrdump"), "+Pc", "+Pt", "out/exam.dcm"], capture_output=True, text=True, check=True
    )
    assert not re.search("^[EW]: (?!The VR checker)", dump.stderr, re.MULTILINE)
    assert "TID 5000" in dump.stdout
    values = {code: float(value) for code, value in re.findall(r'NUM:\(([\d-]+),LN,.*?\)="([\d.]+)"', dump.stdout)}
    found = [values[code] for code in ("11984-2", "11979-2", "11963-6", "11727-5")]
    assert found == pytest.approx([*map(lengths(exam).get, ("hc", "ac", "fl")), exam["weight_g"]], abs=0.051)
    report = pydicom.dcmread("out/exam.dcm")
    assert (report.PatientName, report.PatientID, report.StudyInstanceUID) == (PATIENT, "p7", "1.2.840.1")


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
