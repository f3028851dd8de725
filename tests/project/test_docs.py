"""The manual's examples run as they are printed, and its links lead somewhere."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from tests.support import servers

from sonoguide.imaging import frames
from sonoguide.messages import Clip, IllustratedExam, Step

DOCS = servers.ROOT / "docs"


def examples(language, server):
    text = "".join((DOCS / page).read_text("utf-8") for page in ("api.md", "clips.md", "exams.md"))
    text = text.replace("http://127.0.0.1:8080", str(server.http.base_url)).replace("127.0.0.1:50051", server.grpc)
    return re.findall(f"(?s)```{language}\n(.*?)```", text)


@pytest.fixture
def folder(tmp_path, scan):
    files = {"scan.mp4": scan.mp4(), "imu.csv": scan.imu_csv(), "gaze.csv": scan.gaze_csv()}
    for name, content in (files | {"frame.png": frames.encode_png(scan.frames[-1])}).items():
        (tmp_path / name).write_bytes(content)
    return tmp_path


def printed(folder, *command):
    tools = os.pathsep.join(
        [str(Path(sys.executable).parent), str(Path(servers.tool("grpcurl")).parent), os.environ["PATH"]]
    )
    return subprocess.check_output(
        command, cwd=folder, env=os.environ | {"PATH": tools, "no_proxy": "*"}, encoding="utf-8"
    )


def test_the_shell_examples(server, folder):
    rest, stream, clip, commands, checklist, exam = (
        printed(folder, "bash", "-euo", "pipefail", "-c", x) for x in examples("sh", server)
    )
    assert (
        Step.model_validate_json(rest).plane.label
        == json.loads(stream)["step"]["plane"]["label"]
        == "brain_transventricular"
    )
    assert Clip.model_validate_json(clip).best.head_circumference_mm > 100
    assert "Head circumference" in commands
    assert (folder / "results/clip-001.html").exists()
    assert f"Head circumference: {IllustratedExam.model_validate_json(exam).measurements[0].mm:.1f} mm" in checklist
    assert (folder / "report/exam.html").exists()


def test_the_python_example(server, folder):
    (example,) = examples("python", server)
    assert printed(folder, sys.executable, "-c", example).startswith("brain_transventricular")


def test_the_browser_example(server, folder):
    (example,) = examples("js", server)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(
            executable_path=servers.tool("chromium"), args=servers.OFFLINE_BROWSER
        ).new_page()
        page.goto(str(server.http.base_url))
        page.set_input_files("[name=clip]", folder / "frame.png")
        with page.expect_console_message() as logged:
            page.evaluate(f"async () => {{ {example} }}")
        assert logged.value.text == "brain_transventricular"


@pytest.mark.parametrize("page", [*servers.ROOT.glob("*.md"), *DOCS.glob("*.md")], ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8")) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], path
