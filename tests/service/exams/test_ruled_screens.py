"""Stills, clips and live scans are measured by their rulers through every interface, and say so."""

import json

import grpc
import numpy as np
import pytest
from tests.support import exams, scans, servers
from tests.support.displayed_videos import resized
from tests.support.medical_files import dicom
from tests.support.rulers import Design, Screen

from sonoguide.imaging import frames
from sonoguide.messages import Packet
from sonoguide.transports.grpc import converters
from sonoguide.v1 import sonoguide_pb2 as pb
from sonoguide.v1.sonoguide_pb2_grpc import ScanServiceStub

HEAD_MM = exams.pixel_size_mm("head") / 2
HC = pytest.approx(196, rel=0.04)
AC = pytest.approx(172, rel=0.04)
RULER = Design(5, (10,), numbers=10)


def screen(target="head", zoom=1.0, design=RULER):
    """The phantom, drawn at twice its size and then zoomed, beside a ruler that is true of it."""
    picture = resized(exams.still(target), 2 * zoom, 2 * zoom)
    drawn = Screen(picture, exams.pixel_size_mm(target) / 2 / zoom, (720, 480))
    return (drawn.ruler(0.045, design) if design else drawn).pixels()


def exam_of(server, *contents, **data):
    files = [("clip", frames.encode_png(each) if isinstance(each, np.ndarray) else each) for each in contents]
    return server.http.post("/v1/exams", files=files, data=data).raise_for_status().json()


def sources(exam):
    return [each["scale"] for each in exam["files"]]


def packets(pictures, **extra):
    return [
        {"sequence": n + 1, "frame": {"time_us": n * 166_667, "encoded": scans.base64_png(picture)}, **extra}
        for n, picture in enumerate(pictures)
    ]


def test_stills_with_no_stated_size_are_measured_by_their_rulers(server):
    exam = exam_of(server, screen(), screen("abdomen", 0.8))
    assert (exams.lengths(exam)["hc"], exams.lengths(exam)["ac"], sources(exam)) == (HC, AC, ["ruler", "ruler"])
    assert exam["files"][0]["pixel_size_mm"] == pytest.approx(HEAD_MM, rel=0.01)


def test_a_ruler_in_doubt_withholds_until_a_size_settles_it(server):
    unsure = screen(design=Design(5, (10,)))
    exam = exam_of(server, unsure)
    assert (exam["measurements"], sources(exam)) == ([], [None])
    assert any("more than one way" in each["reason"] for each in exam["withheld"])
    assert exams.lengths(exam_of(server, unsure, pixel_size_mm=HEAD_MM))["hc"] == HC


def test_one_size_for_several_stills_is_not_applied_where_the_ruler_differs(server):
    exam = exam_of(server, screen(), screen("abdomen", 0.7), pixel_size_mm=HEAD_MM)
    assert (exams.lengths(exam)["ac"], sources(exam)) == (AC, ["given", "ruler"])
    assert any(note.startswith("File 2") and "disagree" in note for note in exam["notes"])


def test_a_corrected_size_is_used_but_noted_if_the_ruler_disagrees(server):
    exam = exam_of(server, screen(), corrections=json.dumps([{"clip": 0, "pixel_size_mm": 1.5 * HEAD_MM}]))
    assert exams.lengths(exam)["hc"] / 1.5 == HC
    assert exam["notes"][0].startswith("File 1: The scales disagree")


def test_a_size_that_disagrees_with_the_files_is_noted(server):
    size = round(HEAD_MM, 6)
    content = dicom([screen(design=None)], PixelSpacing=[size, size])
    exam = exam_of(server, content, pixel_size_mm=1.5 * size)
    clip = server.clip({"pixel_size_mm": 1.5 * size}, clip=content).json()
    assert (exams.lengths(exam)["hc"], clip["best"]["head_circumference_mm"] / 1.5) == (HC, HC)
    assert all(any("disagree" in note for note in result["notes"]) for result in (exam, clip))


@pytest.mark.parametrize("data", [{}, {"pixel_size_mm": HEAD_MM}])
def test_each_stretch_of_a_recording_is_measured_by_its_own_ruler(server, data):
    pictures = [screen()] * 4 + [screen("abdomen")] * 4 + [screen("abdomen", 0.75)] * 4
    lengths = exams.lengths(exam_of(server, scans.video(pictures, 6), **data))
    assert (lengths["hc"], lengths["ac"]) == (HC, AC)


def test_a_stretch_with_no_ruler_does_not_borrow_anothers(server):
    pictures = [screen()] * 4 + [screen(zoom=0.75, design=None)] * 4 + [screen("abdomen", 0.75, None)] * 4
    lengths = exams.lengths(exam_of(server, scans.video(pictures, 6), pixel_size_mm=HEAD_MM))
    assert (lengths["hc"], "ac" in lengths) == (HC, False)


def test_a_size_is_checked_against_a_ruler_that_the_best_frame_hides(server):
    clip = scans.video([screen("abdomen"), *[screen(design=None)] * 4], 6)
    assert "disagree" in server.clip({"pixel_size_mm": HEAD_MM * 1.3}, clip=clip).json()["notes"][0]


def test_a_zoom_on_other_tissue_does_not_withhold_the_lengths_before_it(server):
    tissue = resized(np.random.default_rng(0).integers(40, 200, (40, 60), dtype=np.uint8), 12, 12)
    closer = resized(tissue[80:400, 120:600], 1.5, 1.5)
    clip = scans.video([screen(design=None)] * 4 + [tissue] * 2 + [closer] * 2, 6)
    exam = exam_of(server, clip, pixel_size_mm=HEAD_MM)
    assert exams.lengths(exam)["hc"] == HC
    assert any("used only before" in note for note in exam["notes"])


def test_a_live_scan_follows_its_ruler_through_a_zoom(server):
    sent = packets([screen(), screen(zoom=0.8)], include={"landmarks": True})
    with grpc.insecure_channel(server.grpc) as channel:
        stub = ScanServiceStub(channel)
        session_id = stub.OpenSession(pb.OpenSessionRequest()).session_id
        protos = (converters.packet_to_proto(Packet.model_validate(packet)) for packet in sent)
        replies = list(stub.Scan(pb.ScanRequest(session_id=session_id, packet=packet) for packet in protos))
    streamed = [converters.step_from_proto(reply.step).model_dump() for reply in replies]
    for steps in streamed, server.steps(sent):
        found = [(step["landmarks"]["head_circumference_mm"], step["landmarks"]["scale"]) for step in steps]
        assert found == [(HC, "ruler")] * 2

    before, after = server.steps(sent, pixel_size_mm=HEAD_MM)
    assert (before["landmarks"]["scale"], before["notes"]) == ("given", [])
    assert (after["landmarks"]["head_circumference_mm"], after["landmarks"]["scale"]) == (HC, "ruler")
    assert "disagree" in after["notes"][0]


def test_a_live_exam_needs_no_size(server):
    session_id = server.open("head")
    for packet in packets([screen()] * 5):
        server.post(session_id, packet).raise_for_status()
    assert exams.lengths(server.http.get(f"/v1/sessions/{session_id}/exam").json())["hc"] == HC
    review = {"label": "brain_transventricular", "action": "keep", "pixel_size_mm": 1.5 * HEAD_MM}
    server.http.post(f"/v1/sessions/{session_id}/captures", json=review).raise_for_status()
    assert server.http.get(f"/v1/sessions/{session_id}/exam").json()["notes"][0].startswith("Head: The scales disagree")


@pytest.mark.slow
def test_the_command_line_says_where_the_scale_came_from(tmp_path):
    (path := tmp_path / "head.jpg").write_bytes(frames.encode_jpeg(screen()))
    assert json.loads(servers.sonoguide("analyze", path, "--json").stdout)["best"]["head_circumference_mm"] == HC
    assert "ruler" in servers.sonoguide("analyze", path).stdout
    assert "ruler" in servers.sonoguide("exam", path).stdout
