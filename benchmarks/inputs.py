"""Small and large files for each feature, made from real stills that no timing was tuned on."""

import shutil
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from pydicom import uid
from tests.support import medical_files
from tests.support.rulers import Design, Screen

from benchmarks.workload import FRAME_RATE, Workload, on_screen
from sonoguide.arrays import Pixels
from sonoguide.imaging import frames
from sonoguide.imaging.frames import Size

FULL_HD = Size(1920, 1080)

_STILLS = 40
_IMU_HERTZ = 400


@dataclass(frozen=True)
class Inputs:
    still: Path
    stills: Path  # a folder
    screens: Path  # a folder of the same stills, each on a whole screen with text and a ruler
    zipped: Path  # the stills
    short_clip: Path
    long_clip: Path
    short_cine: Path
    long_cine: Path
    long_imu: Path

    @classmethod
    def write(cls, folder: Path, data: Path, workload: Workload) -> "Inputs":
        sources = sorted((data / "fetal-planes/Images").iterdir())
        (stills := folder / "stills").mkdir()
        for source in sources[:: len(sources) // _STILLS][:_STILLS]:
            shutil.copy(source, stills)
        (screens := folder / "screens").mkdir()
        for still in stills.iterdir():
            with still.open("rb") as file:
                (screens / f"{still.stem}.png").write_bytes(frames.encode_png(whole_screen(frames.decode(file))))
        (long_clip,) = workload.write_clips(folder, 1)
        return cls(
            still=Path(shutil.copy(min((data / "hc18").rglob("*_HC.*")), folder)),
            stills=stills,
            screens=screens,
            zipped=Path(shutil.make_archive(str(stills), "zip", stills)),
            short_clip=folder / "sweep.mp4",
            long_clip=long_clip,
            short_cine=_cine(folder / "short.dcm", workload, Size(800, 600), seconds=3, is_compressed=False),
            long_cine=_cine(folder / "long.dcm", workload, Size(1280, 720), seconds=30, is_compressed=True),
            long_imu=_imu_log(folder / "imu.csv", minutes=30),
        )


def whole_screen(pixels: Pixels) -> Pixels:
    """Returns the image on a full HD screen, with text and a ruler."""
    screen = Screen(on_screen(pixels, Size(1200, 860)), 0.13, FULL_HD)
    return np.asarray(screen.ruler(0.84, Design(numbers=50)).text_column(0.03).grey_bar(0.95).pixels())


def _cine(path: Path, workload: Workload, size: Size, *, seconds: int, is_compressed: bool) -> Path:
    count = seconds * FRAME_RATE
    screens = [on_screen(pixels, size) for pixels in workload.pixels[:count]]
    regions = [medical_files.region((0, 0, size.width - 1, size.height - 1), 0.02)]
    tags = {"FrameTime": "33.333", "NumberOfFrames": count, "SequenceOfUltrasoundRegions": regions}
    if is_compressed:
        encoded = list(islice(cycle(map(frames.encode_jpeg, screens + screens[::-1])), count))
        path.write_bytes(medical_files.dicom(screens[:2], syntax=uid.JPEGBaseline8Bit, encoded=encoded, **tags))
    else:
        path.write_bytes(medical_files.dicom(screens, **tags))
    return path


def _imu_log(path: Path, minutes: int) -> Path:
    seconds = np.arange(60 * minutes * _IMU_HERTZ) / _IMU_HERTZ
    half_angle = 0.1 * np.sin(seconds)
    rows = np.column_stack([seconds * 1e6, np.cos(half_angle), np.sin(half_angle), 0 * seconds, 0 * seconds])
    np.savetxt(path, rows, ["%d", *["%.6f"] * 4], ",", header="Timestamp (us),W,X,Y,Z", comments="")
    return path
