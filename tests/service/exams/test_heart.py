"""The cardiothoracic ratio through each interface."""

import json

import pytest
from tests.support import scans, servers
from tests.support.exams import exam_of, planes, png, still

from sonoguide.client import open_scan
from sonoguide.messages import Packet

pytestmark = pytest.mark.slow

TRUE_RATIO = 0.5 * 0.44 / 0.92  # from the radii of the phantom's heart and thorax


def packet(sequence):
    frame = {"time_us": sequence * 166_667, "encoded": scans.base64_png(still("thorax", seed=sequence))}
    return {"sequence": sequence, "frame": frame, "include": {"landmarks": True}}


def test_a_still_of_the_heart_is_a_good_row_with_a_ratio_and_needs_no_scale(server):
    exam = exam_of(server, png("thorax"))
    (picture,) = exam["files"][0]["pictures"]
    assert (planes(exam)["thorax"]["status"], exam["files"][0]["notes"]) == ("good", [])
    assert [each["name"] for each in picture["outlines"]] == ["thorax", "heart"]
    assert exam["cardiothoracic_ratio"] == picture["cardiothoracic_ratio"]
    assert exam["cardiothoracic_ratio"]["value"] == pytest.approx(TRUE_RATIO, rel=0.2)
    assert "ctr" not in [each["name"] for each in exam["withheld"]]


def test_a_correction_gives_or_takes_the_ratio(server):
    def corrected(**change):
        return exam_of(server, png("thorax"), corrections=json.dumps([{"clip": 0, **change}]))

    assert corrected(label="thorax")["cardiothoracic_ratio"]["value"] == pytest.approx(TRUE_RATIO, rel=0.2)
    for change in ({"exclude": True}, {"label": "femur"}):
        assert corrected(**change)["cardiothoracic_ratio_withheld"] == "No frame shows the thorax."


async def test_a_live_scan_of_the_head_that_passes_the_heart_gives_its_ratio(server):
    async with open_scan(server.grpc) as scan:
        steps = {number: await scan.step(Packet.model_validate(packet(number))) for number in range(1, 7)}
        exam = await scan.exam()
    landmarks = steps[next(plane.best.sequence for plane in exam.planes if plane.label == "thorax")].landmarks
    assert exam.cardiothoracic_ratio == landmarks.cardiothoracic_ratio is not None
    assert [each.name for each in landmarks.withheld] == ["hc", "bpd", "ofd"]


def test_the_command_line_analyses_a_heart_and_saves_it_as_a_label(tmp_path):
    (tmp_path / "heart.png").write_bytes(png("thorax"))
    (tmp_path / "fixes.json").write_text('[{"clip": 0, "label": "thorax"}]')

    def printed(*arguments):
        done = servers.sonoguide(*arguments, "heart.png", cwd=tmp_path)
        done.check_returncode()
        return done.stdout

    assert "Cardiothoracic area ratio: 0." in printed("analyze", "--target=thorax")
    assert "Cardiothoracic area ratio: 0." in printed("exam", "--corrections=fixes.json", "--save-labels=labels")
    assert ",thorax," in (tmp_path / "labels/labels.csv").read_text()
