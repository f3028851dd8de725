"""Generated scans, and the files and packets that carry them."""

import base64
import tempfile
from dataclasses import dataclass
from fractions import Fraction
from functools import partial

import av
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from sonoguide.imaging import frames
from sonoguide.sensors import rotations
from sonoguide.simulation import phantom


@dataclass
class Scan:
    fps: int
    frames: list
    imu: np.ndarray  # microseconds, w, x, y, z
    gaze: np.ndarray  # microseconds, x, y
    poses: list  # of each frame, away from the plane

    def time_us(self, index):
        return round(index * 1_000_000 / self.fps)

    def packets(self, *, imu=True, gaze=True, **extra):
        """As JSON, with the samples since the frame before."""
        for index, frame in enumerate(self.frames):
            before = self.time_us(index - 1)
            now = self.time_us(index)
            yield {
                "sequence": index + 1,
                "frame": {"time_us": now, "encoded": base64_png(frame)},
                "imu": [
                    {"time_us": int(time), "orientation": dict(zip("wxyz", q, strict=True))}
                    for time, *q in self.imu.tolist()
                    if imu and before < time <= now
                ],
                "gaze": [
                    {"time_us": int(time), "x": x, "y": y}
                    for time, x, y in self.gaze.tolist()
                    if gaze and before < time <= now
                ],
                **extra,
            }

    def mp4(self):
        return video(self.frames, self.fps)

    def imu_csv(self, clock_us=19_150_794):
        rows = (f"{int(time) + clock_us},{w},{x},{y},{z}" for time, w, x, y, z in self.imu.tolist())
        return "\n".join(["Timestamp (us),W,X,Y,Z", *rows]).encode()

    def gaze_csv(self):
        return "\n".join(["time,x,y", *(f"{time / 1e6},{x},{y}" for time, x, y in self.gaze.tolist())]).encode()


def approach(target="head", seconds=5, fps=6, start=(16, 0, -10), mirrored=False, seed=0):
    """A steady turn from `start` degrees onto the plane, with a 50 Hz IMU and a 90 Hz eye tracker."""
    rng = np.random.default_rng(seed)
    room = Rotation.from_quat(rng.normal(size=4))

    def pose(second):
        return rotations.from_degrees(np.multiply(start, max(1 - second / (0.85 * seconds), 0)))

    def seen(second):
        return rotations.from_degrees(pose(second).as_rotvec(degrees=True) * ([-1, 1, -1] if mirrored else 1))

    times = np.arange(seconds * fps) / fps
    imu = [(time, *rotations.to_quaternion(room * pose(time / 1e6))) for time in range(0, seconds * 10**6, 20_000)]
    gaze = [(time, *rng.normal((0.39, 0.5), 0.005)) for time in range(0, seconds * 10**6, 11_111)]
    pictures = [phantom.render(target, seen(time), rng) for time in times]
    return Scan(fps, pictures, np.array(imu), np.array(gaze), [pose(time) for time in times])


def base64_png(pixels):
    return base64.b64encode(frames.encode_png(pixels)).decode()


def with_frame(packet, **changes):
    return packet | {"frame": packet["frame"] | changes}


def shifted(packet, time_us, parts=("frame", "imu", "gaze")):
    later = {part: [s | {"time_us": s["time_us"] + time_us} for s in packet[part]] for part in set(parts) - {"frame"}}
    return with_frame(packet | later, time_us=packet["frame"]["time_us"] + time_us * ("frame" in parts))


def video(pictures, fps, codec="png", pixel_format="gray", container="mp4", times_ms=None, **options):
    """Lossless by default, so that a clip holds the very frames that a stream sends."""
    with tempfile.NamedTemporaryFile() as file:
        with av.open(file.name, "w", format=container, options=options) as output:
            stream = output.add_stream(codec, rate=fps)
            stream.height, stream.width = pictures[0].shape
            stream.pix_fmt = pixel_format
            if times_ms:
                stream.codec_context.time_base = Fraction(1, 1000)
            for index, picture in enumerate(pictures):
                frame = av.VideoFrame.from_ndarray(picture, format="gray")
                if times_ms:
                    frame.pts = times_ms[index]
                    frame.time_base = Fraction(1, 1000)
                output.mux(stream.encode(frame))
            output.mux(stream.encode())
        return file.read()


def leaves(value, path=""):
    if isinstance(value, dict | list):
        items = value.items() if isinstance(value, dict) else enumerate(value)
        return {name: leaf for key, item in items for name, leaf in leaves(item, f"{path}/{key}").items()}
    return {path: value}


def without_turns(steps):
    """Keeps only whether each cue is `hold`. A live scan's other cues assume a hand that can answer them."""

    def holds(probe):
        return (probe["cue"] or {}).get("manoeuvre") == "hold"

    return [step | {"probe": step["probe"] | {"cue": holds(step["probe"])}} for step in steps if not step["skipped"]]


def assert_same(found, expected):
    close = partial(pytest.approx, rel=1e-3, abs=1e-4)
    found = leaves(found)
    wanted = {path: close(x) if isinstance(x, float) else x for path, x in leaves(expected).items()}
    assert found == wanted, [(path, found.get(path), x) for path, x in wanted.items() if found.get(path) != x][:5]
