"""Releases change under a running service."""

import asyncio
import json
import random
import shutil
from contextlib import AsyncExitStack, ExitStack
from itertools import groupby

import pytest
from google.protobuf import text_format
from tests.support import servers
from tests.support.graphs import constant_graph
from tritonclient.grpc.model_config_pb2 import ModelConfig

from sonoguide.client import open_scan
from sonoguide.messages import Packet
from sonoguide.releases.repository import promote, read_manifest
from sonoguide.releases.seeding import seed
from sonoguide.releases.triton_configs import CONFIG, listed_versions, serving
from sonoguide_trainer.release import publishing
from sonoguide_trainer.release.files import Release

pytestmark = pytest.mark.slow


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
async def test_a_release_goes_live_and_is_rolled_back_under_load(repository, tmp_path, scan, engine, changed, reset):
    packets = list(scan.packets())
    old = read_manifest(repository)
    options = ["--model-repository", repository]
    with ExitStack() as stack:
        if engine == "triton":
            polling = servers.triton(tmp_path, repository, "--model-control-mode=poll", "--repository-poll-secs=1")
            triton = stack.enter_context(polling)
            options += ["--triton-url", triton.url]
        server = stack.enter_context(servers.service(tmp_path, *options))
        scans = [[], [], []]
        done = asyncio.Event()

        async def scanner(steps, stream):
            while not done.is_set():
                packet = packets[abs((len(steps) + 29) % 58 - 29)]  # to and fro
                now = {"time_us": len(steps) * 166_667}
                sent = {"sequence": len(steps), "frame": packet["frame"] | now, "imu": [packet["imu"][-1] | now]}
                steps.append(await stream.step(Packet.model_validate(sent)))
                await asyncio.sleep(1 / 6)

        async def all_on(release):
            def settled():
                return all([step.release for step in steps[-3:]] == [release] * 3 for steps in scans)

            await asyncio.to_thread(server.wait_until, lambda: done.is_set() or settled())

        async with AsyncExitStack() as streams, asyncio.TaskGroup() as scanners:
            for steps in scans:
                stream = await streams.enter_async_context(open_scan(server.grpc, retry_seconds=0))
                scanners.create_task(scanner(steps, stream)).add_done_callback(lambda _: done.set())
            await all_on(old.release)
            new = await asyncio.to_thread(publish_changed, repository, changed)
            await all_on(new.release)
            assert server.metrics()["sonoguide_release_info", new.release] == 1
            await asyncio.to_thread(promote, repository, old.release)
            await all_on(old.release)
            await asyncio.to_thread(servers.sonoguide, "models", "prune", "--model-repository", repository)
            if engine == "triton":
                unloaded = f"successfully unloaded '{changed}' version {new.models[changed].version}"
                await asyncio.to_thread(triton.wait_until, lambda: unloaded in triton.log.read_text("utf-8"))
                assert server.http.get("/readyz").status_code == 200
            done.set()
    for steps in scans:
        firsts = [next(run) for _, run in groupby(steps, lambda step: step.release)]
        assert [step.release for step in firsts] == [old.release, new.release, old.release]
        assert {(step.reset, step.probe.status == "warming_up") for step in firsts[1:]} == {(reset, reset is not None)}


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
    current, shelved = (line.split() for line in models().stdout.splitlines()[1:])
    assert current[:2] == ["*", first.release]
    assert shelved[:4] == [second.release, first.release, *f"{second.published:%Y-%m-%d %H:%M}".split()]
    for name in ("All six planes, accuracy", "Head circumference, mean error in mm"):
        assert next(f"{score.value:.3f}" for score in first.scores if score.name == name) in current
    assert (models("promote", second.release).returncode, read_manifest(repository)) == (0, second)
    assert (models("rollback").returncode, read_manifest(repository)) == (0, first)
    assert "no such release" in models("promote", "../manifest").stderr
    second.model_path(repository, "skill").write_bytes(b"damaged")
    assert (models("promote", second.release).returncode, read_manifest(repository)) == (1, first)


def with_another_label(manifest):
    return manifest | {"release": "broken", "labels": [*manifest["labels"], "spine"]}


def with_graphs_swapped(manifest):
    models = manifest["models"]
    swapped = {"landmarks": models["encoder"] | {"folder": "encoder"}}
    return manifest | {"release": "broken", "models": models | swapped}


@pytest.mark.parametrize("engine", ["embedded", "triton"])
def test_a_release_that_breaks_its_contract_never_takes_over(repository, tmp_path, scan, engine, request):
    options = ["--triton-url", request.getfixturevalue("triton_url")] if engine == "triton" else []
    path = repository / "manifest.json"
    good = json.loads(path.read_bytes())
    with servers.service(tmp_path, "--model-repository", repository, *options) as server:
        for damage, cause in (
            (with_another_label, "its combined has probabilities"),
            (with_graphs_swapped, "its landmarks"),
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


def listed(repository, name):
    """As Triton's own parser reads the config."""
    config = text_format.Parse((repository / name / CONFIG).read_text("utf-8"), ModelConfig())
    return set(config.version_policy.specific.versions)


def test_triton_is_left_with_the_versions_that_a_server_may_be_on(repository):
    releases = [read_manifest(repository), *(publish_changed(repository, "skill") for _ in range(4))]
    versions = [release.models["skill"].version for release in releases]
    assert listed(repository, "skill") == set(versions[2:])
    assert listed(repository, "encoder") == {releases[0].models["encoder"].version}
    publish_changed(repository, "skill", promote=False)
    assert listed(repository, "skill") == set(versions[2:])
    releases[4].model_path(repository, "skill").write_bytes(b"damaged")
    promote(repository, releases[0].release)
    assert listed(repository, "skill") == {versions[0], versions[3]}


@pytest.mark.parametrize(
    "policy",
    [
        "",
        "version_policy { all {} }",
        "version_policy: { latest: { num_versions: 2 } }",
        "# version_policy { all {} }\nversion_policy {  # {ours\n  specific { versions: 1 versions: 2 }\n}",
    ],
)
@pytest.mark.parametrize("threads", [None, "4"])
def test_an_operators_tuning_survives(policy, threads):
    before = '# tuned for ward 3\nname: "skill"\nparameters { key: "note" value { string_value: "#1" } } '
    after = "\ninstance_group [ { count: 8 } ]  # no intra_op_thread_count yet"
    if threads:
        after += f'\nparameters {{ key: "intra_op_thread_count" value: {{ string_value: "{threads}" }} }}'
    changed = serving(before + policy + after, [7, 5])
    config = text_format.Parse(changed, ModelConfig())
    assert changed.startswith(before)
    assert after in changed
    assert set(config.version_policy.specific.versions) == listed_versions(changed) == {5, 7}
    assert config.parameters["intra_op_thread_count"].string_value == (threads or "1")
    assert serving(changed, [5, 7]) == changed


def files_of(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_seeding_starts_a_repository_and_mends_any_partial_copy(tmp_path):
    volume = tmp_path / "volume/repository"
    assert servers.sonoguide("models", "seed", volume).returncode == 0
    whole = files_of(servers.REPOSITORY)
    assert files_of(volume) == whole
    rng = random.Random(0)
    for _ in range(4):
        for path, content in whole.items():
            if (fate := rng.random()) < 0.5:
                (volume / path).write_bytes(content[: rng.randrange(len(content))])
            elif fate < 0.7:
                (volume / path).unlink()
        seed(servers.REPOSITORY, volume)
        assert files_of(volume) == whole


def test_seeding_keeps_later_releases_and_brings_old_configs_up_to_date(repository):
    first = read_manifest(repository)
    second = publish_changed(repository, "skill")
    before = files_of(repository)
    assert seed(servers.REPOSITORY, repository) == second
    assert files_of(repository) == before
    config = repository / "skill" / CONFIG
    config.write_text((servers.FORMATS / "repository-0.3.0/skill" / CONFIG).read_text("utf-8") + "# ours\n")
    seed(servers.REPOSITORY, repository)
    assert listed(repository, "skill") == {first.models["skill"].version, second.models["skill"].version}
    assert "# ours" in config.read_text("utf-8")
