"""Releases change under a running service."""

import asyncio
import json
import shutil
from contextlib import ExitStack

import pytest
from tests.support import servers
from tests.support.graphs import constant_graph

from sonoguide.client import open_scan
from sonoguide.messages import Packet
from sonoguide.releases.repository import read_manifest
from sonoguide_trainer.release import publishing
from sonoguide_trainer.release.files import Release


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
    packets = list(scan.packets())
    old = read_manifest(repository).release
    options = ["--model-repository", repository]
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

    first = read_manifest(repository)
    second = publish_changed(repository, "skill", promote=False)
    assert [line.split()[:2] for line in models().stdout.splitlines()[1:]] == [
        ["*", first.release],
        [second.release, first.release],
    ]
    assert (models("promote", second.release).returncode, read_manifest(repository)) == (0, second)
    assert (models("rollback").returncode, read_manifest(repository)) == (0, first)
    assert "no such release" in models("promote", "../manifest").stderr
    second.model_path(repository, "skill").write_bytes(b"damaged")
    assert (models("promote", second.release).returncode, read_manifest(repository)) == (1, first)


def with_another_label(manifest):
    return manifest | {"release": "broken", "labels": [*manifest["labels"], "spine"]}


def with_graphs_swapped(manifest):
    models = manifest["models"]
    swapped = {"skill": models["classifier"] | {"folder": "classifier"}}
    return manifest | {"release": "broken", "models": models | swapped}


@pytest.mark.parametrize("engine", ["embedded", "triton"])
def test_a_release_that_breaks_its_contract_never_takes_over(repository, tmp_path, scan, engine, request):
    options = ["--triton-url", request.getfixturevalue("triton_url")] if engine == "triton" else []
    path = repository / "manifest.json"
    good = json.loads(path.read_bytes())
    with servers.service(tmp_path, "--model-repository", repository, *options) as server:
        for damage, cause in (
            (with_another_label, "its classifier has probabilities"),
            (with_graphs_swapped, "its skill"),
        ):
            path.write_text(json.dumps(damage(good)))
            server.wait_until(lambda cause=cause: cause in server.log.read_text("utf-8"))
            server.wait_until(lambda: server.metrics()["sonoguide_release_waiting",])
            assert server.steps(scan.packets())[-1]["release"] == good["release"]
        path.write_text(json.dumps(good))
        server.wait_until(lambda: not server.metrics()["sonoguide_release_waiting",])


def test_a_release_whose_step_fails_is_neither_started_nor_promoted(repository):
    """Its graphs have the right shapes, but GuideNet answers with NaN."""
    base = Release.read(repository)
    graph = constant_graph(base.manifest.contract.tensors["guidenet"], float("nan"))
    files = {"guidenet": {publishing.GRAPH: graph}}
    broken = base.publish_changed(files, base.manifest.training_data[0], [], repository, promote=False)
    refusal = servers.sonoguide("models", "promote", broken.release, "--model-repository", repository)
    assert "a trial step failed" in refusal.stderr
    assert read_manifest(repository).release == base.manifest.release
    shutil.copy(repository / f"manifest.{broken.release}.json", repository / "manifest.json")
    ports = ["--http-port", 0, "--grpc-port", 0]
    assert (
        "a trial step failed" in servers.sonoguide("serve", *ports, "--model-repository", repository, timeout=60).stderr
    )
