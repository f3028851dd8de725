"""Releases change under a running service."""

import asyncio
import json
import shutil
from contextlib import ExitStack

import pytest
from tests.support import servers

from sonoguide.client import open_scan
from sonoguide.messages import Packet
from sonoguide.release import read_manifest
from sonoguide_trainer import publishing
from sonoguide_trainer.releases import Release


@pytest.fixture
def repository(tmp_path):
    return shutil.copytree(servers.REPOSITORY, tmp_path / "models")


def publish_changed(repository, name, **options):
    base = Release.read(repository)
    files = {name: base.models[name] | {publishing.GRAPH: base.graphs[name] + b"\x32\x03new"}}  # adds a doc string
    return base.publish_changed(files, base.manifest.training_data[0], [], repository, **options)


@pytest.mark.parametrize(
    ("engine", "changed", "reset"), [("embedded", "classifier", None), ("triton", "guidenet", "new_release")]
)
async def test_a_new_release_goes_live_under_load(repository, tmp_path, scan, engine, changed, reset):
    packets, old, options = list(scan.packets()), read_manifest(repository).release, ["--model-repository", repository]
    with ExitStack() as stack:
        if engine == "triton":
            polling = servers.triton(tmp_path, repository, "--model-control-mode=poll", "--repository-poll-secs=2")
            options += ["--triton-url", stack.enter_context(polling).url]
        server = stack.enter_context(servers.service(tmp_path, *options))

        async def scanner():
            steps = []
            async with open_scan(server.grpc, retry_seconds=0) as stream:
                while sum(step.release != old for step in steps) < 8:
                    packet = packets[abs((len(steps) + 29) % 58 - 29)]  # to and fro
                    now = {"time_us": len(steps) * 166_667}
                    sent = {"sequence": len(steps), "frame": packet["frame"] | now, "imu": [packet["imu"][-1] | now]}
                    steps.append(await stream.step(Packet.model_validate(sent)))
                    await asyncio.sleep(0.05)
            return steps

        scanners = asyncio.gather(*(scanner() for _ in range(3)))
        await asyncio.to_thread(server.wait_until, lambda: server.metrics()["sonoguide_packets_total", "stepped"] > 30)
        new = await asyncio.to_thread(publish_changed, repository, changed)
        for steps in await asyncio.wait_for(scanners, 120):
            assert [step.release for step in steps] == [old] * (len(steps) - 8) + [new.release] * 8
            assert (steps[-8].reset, steps[-8].probe.status == "warming_up") == (reset, reset is not None)
        assert server.metrics()["sonoguide_release_info", new.release] == 1


def test_a_release_that_cannot_be_loaded_leaves_the_old_one_serving(repository, tmp_path, scan):
    with servers.service(tmp_path, "--model-repository", repository) as server:
        (repository / "manifest.json").write_text("{")
        server.wait_until(lambda: server.metrics()["sonoguide_release_waiting",])
        assert server.steps(scan.packets())[-1]["release"] == read_manifest(servers.REPOSITORY).release


def test_models_lists_promotes_and_rolls_back(repository):
    def models(*arguments):
        return servers.sonoguide("models", *arguments, "--model-repository", repository)

    first, second = read_manifest(repository), publish_changed(repository, "skill", promote=False)
    assert [line.split()[:2] for line in models().stdout.splitlines()[1:]] == [
        ["*", first.release],
        [second.release, first.release],
    ]
    assert (models("promote", second.release).returncode, read_manifest(repository)) == (0, second)
    assert (models("rollback").returncode, read_manifest(repository)) == (0, first)
    assert "no such release" in models("promote", "../manifest").stderr
    second.model_path(repository, "skill").write_bytes(b"damaged")
    assert (models("promote", second.release).returncode, read_manifest(repository)) == (1, first)


def test_a_manifest_of_format_1_is_served_and_trained_on_from(repository, tmp_path, scan):
    """Its own weights are no longer in the tree, so it pins the present ones."""
    manifest = json.loads((servers.FORMATS / "manifest-1.json").read_text("utf-8"))
    pins = json.loads((repository / "manifest.json").read_text("utf-8"))["models"]
    (repository / "manifest.json").write_text(json.dumps(manifest | {"models": pins}))
    assert Release.read(repository).recipe.skill.steps == 800
    with servers.service(tmp_path, "--model-repository", repository) as server:
        clip = server.clip({"pixel_size_mm": 0.4}, clip=scan.mp4()).json()
    assert clip["steps"][0]["release"] == manifest["release"]
    assert clip["best"]["head_circumference_mm"] == pytest.approx(219, rel=0.05)
