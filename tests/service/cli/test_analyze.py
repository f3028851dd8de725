"""What `sonoguide analyze` tells its user, and what it leaves behind."""

import dataclasses
import json
import resource
import shutil
import signal
import subprocess
from functools import partial
from pathlib import Path

import pytest
from tests.support import scans, servers
from tests.support.medical_files import dicom, structured_report

from sonoguide.cli import display
from sonoguide.exams.transcript import Transcript
from sonoguide.imaging import frames
from sonoguide.messages import BestFrame, ClipEvent, ClipSummary, Landmarks, Measurement, Plane, Step, Withheld
from sonoguide.releases.repository import read_manifest, shelve

pytestmark = pytest.mark.slow


@pytest.fixture
def analyze(command, tmp_path, scan):
    (tmp_path / "still.png").write_bytes(frames.encode_png(scan.frames[-1]))
    (tmp_path / "clip.mp4").write_bytes(scans.video(scan.frames[-9:], 6))
    return partial(command, "analyze")


def test_a_study_folder_says_what_was_left_out(analyze, tmp_path, scan):
    (study := tmp_path / "study").mkdir()
    (study / "IM1").write_bytes(dicom(scan.frames[-1:], PixelSpacing=[0.4, 0.4]))
    (study / "SR1").write_bytes(structured_report())
    (study / "cine.rm").write_bytes(b".RMF")
    (study / ".DS_Store").write_bytes(b"")
    (study / "linked").symlink_to(tmp_path)
    status, printed, warned = analyze("study")
    assert (status, printed.count("Head circumference: ")) == (0, 1)
    lines = warned.splitlines()
    assert [line.split("'")[1] for line in lines] == ["study/SR1", "study/cine.rm", "study/linked"]
    assert all(cause in line for cause, line in zip(("SR Storage", "not an MP4", "link"), lines, strict=True))


@pytest.mark.parametrize(
    ("arguments", "start"),
    [
        (["Jane\x1b.mp4"], r"'Jane\x1b.mp4': It cannot be read: No such file"),
        (["junk"], "'junk': The file is not an MP4"),
        (["junk", "--imu=imu.csv"], "'junk': "),
        (["clip.mp4", "--imu=junk", "--gaze=gaze.csv"], "'junk': "),
        (["clip.mp4", "--imu=imu.csv", "--gaze=junk"], "'junk': "),
        (["clip.mp4", "--imu=imu.csv", "--gaze=gaze.csv", "--gaze-offset=99"], "'gaze.csv': "),
        (["clip.mp4", "--output=junk/results"], "'junk/results': The results cannot be written"),
    ],
)
def test_an_error_names_the_file_at_fault(analyze, tmp_path, scan, arguments, start):
    (tmp_path / "junk").write_text("junk")
    (tmp_path / "imu.csv").write_bytes(scan.imu_csv())
    (tmp_path / "gaze.csv").write_bytes(scan.gaze_csv())
    assert analyze(*arguments)[0].startswith(f"sonoguide: {start}")


def test_the_setup_flags_do_what_the_forms_fields_do(analyze, tmp_path, scan, server):
    content = scans.video([picture[::-1].copy() for picture in scan.frames[:12]], 6)
    (tmp_path / "turned").write_bytes(content)
    (tmp_path / "imu").write_bytes(scan.imu_csv())
    _, printed, _ = analyze("turned", "--imu=imu", "--json", "--flipped", "--upside-down", "--region=0.05,0,1,1")
    form = {"flipped": True, "upside_down": True, "region": "0.05,0,1,1"}
    scans.assert_same(json.loads(printed), server.clip(form, clip=content, imu=scan.imu_csv()).json())


def test_the_convention_of_an_imu_log_can_be_given(analyze, tmp_path, scan):
    (tmp_path / "plain").write_bytes(scan.imu_csv())
    (tmp_path / "inverse").write_bytes(dataclasses.replace(scan, imu=scan.imu * [1, 1, -1, -1, -1]).imu_csv())
    plain, inverse, misread = (
        json.loads(analyze("clip.mp4", "--json", f"--imu={name}", f"--imu-convention={convention}")[1])["steps"]
        for name, convention in (
            ("plain", "sensor-to-world"),
            ("inverse", "world-to-sensor"),
            ("inverse", "sensor-to-world"),
        )
    )
    scans.assert_same(inverse, plain)
    assert misread != plain


def test_a_release_can_be_tried_before_it_is_promoted(analyze, tmp_path):
    repository = shutil.copytree(servers.REPOSITORY, tmp_path / "models")
    shelve(repository, read_manifest(repository).model_copy(update={"release": "next"}))
    tried = partial(analyze, "still.png", "--json", "--model-repository=models")
    assert json.loads(tried("--release=next")[1])["steps"][0]["release"] == "next"
    assert "no such release" in tried("--release=other")[0]


def test_a_summary_names_every_plane_and_every_measurement():
    transcript = Transcript()
    labels = ["brain_transthalamic"] * 200 + ["abdomen", "femur", "thorax", "unknown"]
    for label in labels:
        transcript.add(ClipEvent(step=Step(sequence=1, release="r", plane=Plane(label=label, probabilities={}))))
    landmarks = Landmarks(
        outlines=[],
        missing=[],
        measurements=[Measurement(name="bpd", mm=50, low_mm=48, high_mm=52, calipers=[])],
        withheld=[Withheld(name=name, reason="It is cut off.") for name in ("hc", "ofd")],
    )
    transcript.add(ClipEvent(summary=ClipSummary(best=BestFrame(time_us=0, landmarks=landmarks))))
    assert display.summary(transcript, "head", ("head", "abdomen", "femur")).splitlines() == [
        "204 steps: brain_transthalamic 98%, abdomen under 1%, femur under 1%, thorax under 1%, unknown under 1%.",
        "The best frame is at 0.0 s.",
        "Biparietal diameter: 50.0 mm (90% interval 48.0–52.0).",
        "Not measured: head circumference, occipitofrontal diameter. It is cut off.",
        "To score and measure the abdomen, give --target abdomen.",
        "To score and measure the femur, give --target femur.",
    ]


@pytest.mark.parametrize("kind", ["html", "video"])
def test_a_failed_write_is_one_line_and_leaves_nothing(analyze, tmp_path, kind):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (3000, before[1]))
    result = servers.sonoguide("analyze", "clip.mp4", "--output=out", "--format", kind, cwd=tmp_path, preexec_fn=limit)
    assert result.stderr == "sonoguide: 'out': The results cannot be written: File too large. (bad_output)\n"
    assert (result.returncode, list((tmp_path / "out").iterdir())) == (1, [])


def test_a_full_standard_output_is_one_line(analyze, tmp_path):
    with Path("/dev/full").open("w") as full:
        command = [*servers.SONOGUIDE, "analyze", "still.png", "--json"]
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, cwd=tmp_path, check=False)
    assert (result.returncode, result.stderr) == (1, "sonoguide: No space left on device. (system_error)\n")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_leaves_no_drafts(tmp_path, scan, number):
    (tmp_path / "long").write_bytes(scans.video([picture[::8, ::8].copy() for picture in scan.frames] * 50, 6))
    out = tmp_path / "out"
    command = [*servers.SONOGUIDE, "analyze", tmp_path / "long", "--output", out]
    with servers.process(command, tmp_path / "log") as running:
        running.wait_until(lambda: any(path.stat().st_size for path in out.glob(".draft-*.json")))
        running.process.send_signal(number)
        assert running.process.wait(60) in (-number, 128 + number)
    assert list(out.iterdir()) == []
