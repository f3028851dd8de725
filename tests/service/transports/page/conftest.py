"""Every test that asks for `page` runs in Chromium and in Firefox, unless it is marked `only_in` one."""

from contextlib import ExitStack
from functools import cache

import pytest
from tests.support import browsers, scans, servers
from tests.support.medical_files import dicom

from sonoguide.imaging import frames


@pytest.fixture(scope="session")
def launch(tmp_path_factory):
    """Each browser starts once, whatever the order of the tests."""
    with ExitStack() as running:
        yield cache(lambda name: running.enter_context(browsers.browser(name, tmp_path_factory.mktemp(name))))


@pytest.fixture(params=browsers.BROWSERS)
def page(request, launch):
    opened = launch(request.param)
    yield opened
    opened.leave()


@pytest.fixture
def home(page, server):
    page.open(server.http.base_url)
    return page


@pytest.fixture
def keyed(tmp_path):
    """A service of the test's own, and its key."""
    key = "a-key-for-the-page"
    with servers.service(tmp_path, env={"SONOGUIDE_API_KEYS": key}) as running:
        yield running, key


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    """A folder with a short scan and its logs, a still of each anatomy, and two files that are neither."""
    scan = scans.approach(seconds=2, start=(8, 0, -4))
    contents = {
        "scan.dcm": dicom(scan.frames, FrameTime="166.667"),
        "a.csv": scan.imu_csv(),
        "b.csv": scan.gaze_csv(),
        "notes.txt": b"Seen on Monday, at about 20 weeks.",
        "letter.pdf": b"%PDF-1.7\n\0\1\2",
    }
    for target in ("head", "abdomen", "femur"):
        (still,) = scans.approach(target, seconds=1, fps=1, start=(0, 0, 0)).frames
        contents[f"{target}.png"] = frames.encode_png(still)
    folder = tmp_path_factory.mktemp("files")
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    return folder
