"""`sonoguide igtl --record` saves approaches that training reads, without the screen's text."""

import asyncio
import signal
import subprocess
import tomllib

import numpy as np
import pytest
from PIL import Image, ImageDraw
from scipy.spatial.transform import Rotation
from tests.support import servers
from tests.support.igtl import EPOCH, TrackedProbe

from sonoguide.imaging.frames import Size
from sonoguide.messages import Frame, ImuSample, NewSession, Packet, Plane, Probe, Quaternion, RawImage, Skill, Step
from sonoguide.readers.formats import read_clip
from sonoguide.timing import STEP_US
from sonoguide.transports.igtl.recorder import ApproachFinder
from sonoguide_trainer.datasets.recordings import read_recordings

PLANE = "brain_transventricular"
AWAY = ("unknown", "ok", 0)


def approaches(*steps):
    """Each step is a label, a status and a score. Returns the last step and the kind of each approach."""
    finder = ApproachFinder(NewSession())
    found = []
    for number, (label, status, score) in enumerate(steps):
        time_us = round(number * STEP_US)
        frame = Frame(time_us=time_us, raw=RawImage(width=1, height=1, pixels=b"x"))
        imu = [ImuSample(time_us=time_us, orientation=Quaternion(w=1, x=0, y=0, z=0))] * (status != "no_imu")
        plane = Plane(label=label, probabilities={})
        step = Step(sequence=number, release="", plane=plane, skill=Skill(score=score), probe=Probe(status=status))
        found.append(finder.update(Packet(sequence=number, frame=frame, imu=imu), step))
    found.append(finder.finish())
    return [(round(each.moments[-1].time_us / STEP_US), each.is_frozen) for each in found if each]


def test_each_visit_to_the_plane_ends_at_its_best_frame():
    visit = [*[AWAY] * 20, (PLANE, "ok", 0.5), (PLANE, "ok", 0.8), (PLANE, "ok", 0.6), *[AWAY] * 12]
    assert approaches(*visit, *visit) == [(21, False), (56, False)]


def test_a_freeze_on_the_plane_overrides_the_best_frame():
    still = [(PLANE, "ok", 0.5)] * 6
    assert approaches(*[AWAY] * 20, (PLANE, "ok", 0.9), *still, *[(PLANE, "frozen", 0.5)] * 30) == [(21, True)]


@pytest.mark.parametrize(
    "steps",
    [
        [*[AWAY] * 30, *[("unknown", "frozen", 0)] * 5],
        [*[AWAY] * 5, (PLANE, "ok", 0.9)],
        [*[AWAY] * 30, ("unknown", "no_imu", 0), (PLANE, "ok", 0.9)],
    ],
    ids=["a freeze on another view", "too short", "the pose was lost"],
)
def test_what_cannot_teach_is_not_recorded(steps):
    assert approaches(*steps) == []


def with_name(pixels):
    """The name is the only pure white on the screen, in a corner that the sector does not reach."""
    screen = Image.fromarray(pixels.clip(0, 200))
    ImageDraw.Draw(screen).text((4, 4), "Jane Doe", fill=255, font_size=13)
    return np.asarray(screen)


@pytest.mark.slow
async def test_a_recording_is_read_by_training_and_shows_no_name(peer, scan, tmp_path):
    probe = TrackedProbe()
    command = [*servers.SONOGUIDE, "igtl", f"127.0.0.1:{peer.port}", "--json", "--record", tmp_path / "new"]
    process = await asyncio.create_subprocess_exec(*command, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    try:
        await peer.connection()
        for index, (pixels, pose) in enumerate(zip(scan.frames[:26], scan.poses, strict=False)):
            peer.image("Jane_Doe", EPOCH + scan.time_us(index) / 1e6, probe.image_to_world(pose), with_name(pixels))
            await asyncio.wait_for(process.stdout.readline(), 90)
    finally:
        process.send_signal(signal.SIGTERM)
        _, said = await process.communicate()

    (folder,) = (tmp_path / "new").iterdir()
    assert f"as {folder.name}." in said.decode()
    assert sorted(path.name for path in folder.iterdir()) == ["imu.csv", "recording.toml", "video.mp4"]
    assert not any(b"Jane" in path.read_bytes() for path in folder.iterdir())
    with (folder / "video.mp4").open("rb") as video:
        corners = [np.array_split(decode()[:36], 6, axis=1)[0] for _, decode in read_clip(video).frames]
    assert np.max(corners) < 30

    (recording,) = read_recordings(tmp_path / "new", Size(160, 128))
    last = round(tomllib.loads((folder / "recording.toml").read_text())["standard_plane_s"] * scan.fps)
    true_turn = scan.poses[0].inv() * scan.poses[last]
    assert (recording.target, len(recording.frames)) == ("head", last + 1)
    assert (Rotation.from_quat(recording.to_target[0], scalar_first=True) * true_turn.inv()).magnitude() < 0.002
    assert np.degrees(scan.poses[last].magnitude()) < 5
