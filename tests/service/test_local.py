"""`sonoguide.local` gives the answers of a real server, with none."""

import json
import re
import subprocess
import sys

import pytest
from tests.support import exams, scans, servers

from sonoguide import client, local
from sonoguide.errors import SonoguideError
from sonoguide.imaging import frames
from sonoguide.messages import Frame, Packet, Setup


async def run_scan(opening, packets):
    async with opening as scan:
        assert isinstance(scan, client.Scan)
        steps = [(await scan.step(packet)).model_dump() for packet in packets]
        repeated = await scan.step(packets[-1])
        with pytest.raises(SonoguideError) as refusal:
            await scan.step(Packet(sequence=99, frame=Frame(time_us=9_000_000, encoded=b"junk")))
        exam = await scan.exam(age="20w1d")
        await scan.discard("brain_transventricular")
        after = await scan.exam()
    assert exam.measurements
    assert not after.measurements
    return [steps, repeated.sequence, refusal.value.code, exam.model_dump(), after.model_dump()]


async def test_a_local_scan_answers_as_a_server_does(server, scan):
    packets = [Packet.model_validate(packet) for packet in scan.packets()]
    setup = Setup(pixel_size_mm=0.3)
    scans.assert_same(
        await run_scan(local.open_scan(target="head", setup=setup), packets),
        await run_scan(client.open_scan(server.grpc, "head", setup=setup), packets),
    )


def test_a_local_clip_and_exam_are_the_servers(server, scan, tmp_path):
    (tmp_path / "imu.csv").write_bytes(scan.imu_csv())
    (tmp_path / "exam").mkdir()
    files = {"a.mp4": scan.mp4(), "b.png": exams.png("femur")}
    for name, content in files.items():
        (tmp_path / "exam" / name).write_bytes(content)

    clip = local.analyze(str(tmp_path / "exam/a.mp4"), imu=tmp_path / "imu.csv", pixel_size_mm=0.3)
    served = server.clip({"pixel_size_mm": 0.3}, clip=files["a.mp4"], imu=scan.imu_csv()).json()
    assert clip.best.head_circumference_mm > 100
    scans.assert_same(json.loads(clip.model_dump_json()), served)

    corrections = [{"clip": 1, "pixel_size_mm": exams.pixel_size_mm("femur")}]
    exam = local.exam(tmp_path / "exam", pixel_size_mm=0.3, age="20w", corrections=corrections)
    form = {"pixel_size_mm": 0.3, "age": "20w", "corrections": json.dumps(corrections)}
    served = server.http.post("/v1/exams", data=form, files=[("clip", content) for content in files.values()]).json()
    assert {"hc", "fl"} <= {each.name for each in exam.measurements}
    scans.assert_same(json.loads(exam.model_dump_json()), served)


@pytest.mark.parametrize("options", [{"age": "soon"}, {"pixel_size_mm": -1}, {"colour": "red"}])
def test_a_bad_option_is_refused_as_the_service_would(tmp_path, options):
    (tmp_path / "a.png").write_bytes(exams.png("head"))
    with pytest.raises(SonoguideError) as refusal:
        local.exam(tmp_path / "a.png", **options)
    assert refusal.value.code == "bad_request"


@pytest.mark.slow
def test_the_manuals_examples_run(scan, tmp_path):
    (tmp_path / "scan.mp4").write_bytes(scan.mp4())
    (tmp_path / "frame.png").write_bytes(frames.encode_png(scan.frames[-1]))
    examples = re.findall("(?s)```python\n(.*?)```", (servers.ROOT / "docs/embedding.md").read_text("utf-8"))
    printed = [subprocess.check_output([sys.executable, "-c", each], cwd=tmp_path, text=True) for each in examples]
    assert [text.split()[0] for text in printed] == ["hc", "brain_transventricular"]
