import asyncio
import base64
import json
import logging

import msgspec
import pytest
from tests.support import scans
from tests.support.servers import FORMATS, REPOSITORY

from sonoguide.engines.onnx import OnnxEngine
from sonoguide.errors import Conflict, NotFound, Overloaded, public_error
from sonoguide.messages import Frame, NewSession, Packet, Step
from sonoguide.releases.manifest import PinnedModel
from sonoguide.releases.repository import read_graphs, read_manifest
from sonoguide.serving.service import Service
from sonoguide.step.state import ScanState
from sonoguide.stores.memory import MemoryStore


@pytest.fixture(scope="module")
def manifest():
    return read_manifest(REPOSITORY)


@pytest.fixture(scope="module")
def engine(manifest):
    return OnnxEngine(read_graphs(REPOSITORY, manifest))


@pytest.fixture(scope="module")
def packets(scan):
    return [Packet.model_validate(packet) for packet in scan.packets()]


@pytest.mark.parametrize(("model", "status"), [("classifier", "ok"), ("guidenet", "warming_up")])
async def test_state_is_bound_to_the_weights_that_made_it(manifest, engine, packets, model, status):
    store = MemoryStore()
    old = Service(manifest, engine, store)
    session_id = await old.open_session(NewSession())
    for packet in packets[:15]:
        await old.step(session_id, packet)
    changed = manifest.model_copy(update={"models": manifest.models | {model: PinnedModel(version=2, sha256="f" * 64)}})
    assert (await Service(changed, engine, store).step(session_id, packets[15])).probe.status == status


async def test_two_packets_at_once_do_not_both_step(manifest, engine, packets):
    service = Service(manifest, engine, MemoryStore())
    session_id = await service.open_session(NewSession())
    results = await asyncio.gather(*(service.step(session_id, p) for p in packets[:2]), return_exceptions=True)
    assert {type(result) for result in results} == {Step, Conflict}


async def test_a_packet_sent_twice_at_once_steps_once(manifest, engine, packets):
    service = Service(manifest, engine, MemoryStore())
    session_id = await service.open_session(NewSession())
    first, second = await asyncio.gather(*(service.step(session_id, packets[0]) for _ in range(2)))
    assert first == second
    assert service.metrics.registry.get_sample_value("sonoguide_packets_total", {"outcome": "stepped"}) == 1


async def test_state_stays_small(manifest, engine):
    store = MemoryStore()
    service = Service(manifest, engine, store)
    session_id = await service.open_session(NewSession())
    for packet in scans.approach(seconds=2, fps=30).packets():
        await service.step(session_id, Packet.model_validate(packet))
    assert len(bytes((await store.load(session_id)).state)) < 32_000


@pytest.mark.parametrize("version", ["0.1.0", "0.2.0", "0.3.0", "0.4.0"])
async def test_a_session_that_an_earlier_release_stored_goes_on(manifest, engine, packets, version):
    store = MemoryStore()
    stored = json.loads((FORMATS / f"session-{version}.json").read_text("utf-8"))
    await store.create("a" * 32, json.dumps(stored | {"owner": manifest.state_owner}).encode())
    step = await Service(manifest, engine, store).step("a" * 32, packets[stored["sequence"]])
    assert (step.reset, step.skipped, step.gaze.status) == (None, False, "ok")
    assert step.probe.status != "warming_up"
    state = ScanState.from_bytes(json.dumps(stored).encode())
    assert msgspec.msgpack.decode(bytes(state))["format"] == 4
    assert state.track.network == base64.urlsafe_b64decode(stored["track"]["network"])
    assert state.timeline.clock.frame_us == stored["sampler"]["clock"]["frame_us"]
    assert [each.kept.label for each in state.captures.frames] == [
        frame["label"] for frame in stored.get("captured", [])
    ]
    assert state.stillness.digest == (stored.get("frame_digest") or stored["stillness"]["digest"])
    crop = stored.get("view") or stored.get("crop")
    assert (state.crop and json.loads(json.dumps(state.crop[:3]))) == (crop and crop[:3])
    assert ScanState.from_bytes(bytes(state)) == state


async def test_a_reply_that_an_earlier_release_stored_is_recalled(manifest, engine, packets):
    store = MemoryStore()
    await store.create("a" * 32, (FORMATS / "session-0.3.0.json").read_bytes())
    assert (await Service(manifest, engine, store).step("a" * 32, packets[11])).sequence == 12


def runs_of(service, stage):
    return service.metrics.registry.get_sample_value("sonoguide_stage_seconds_count", {"stage": stage})


async def test_steps_that_wait_run_together_and_a_bad_frame_fails_alone(manifest, engine, packets):
    service = Service(manifest, engine, MemoryStore(), threads=1)
    targets = ["head", "femur", "head", "head", "head"]
    together, alone = [[await service.open_session(NewSession(target=t)) for t in targets] for _ in range(2)]
    sent = [*packets[:3], Packet(sequence=1, frame=Frame(time_us=0, encoded=b"junk")), packets[20]]
    results = await asyncio.gather(*map(service.step, together, sent), return_exceptions=True)
    assert runs_of(service, "combined") == 2
    assert results[3].code == "bad_frame"
    for index in (0, 1, 2, 4):
        scans.assert_same(results[index].model_dump(), (await service.step(alone[index], sent[index])).model_dump())


async def test_an_abandoned_step_does_not_strand_its_batch(manifest, engine, packets):
    service = Service(manifest, engine, MemoryStore(), threads=1)
    sessions = [await service.open_session(NewSession()) for _ in range(3)]
    first, abandoned, last = (asyncio.create_task(service.step(name, packets[0])) for name in sessions)
    await asyncio.sleep(0)
    abandoned.cancel()
    assert (await first).plane.label == (await last).plane.label


async def test_an_unbroken_scan_is_loaded_once_and_its_skipped_frames_are_not_decoded(manifest, engine):
    service = Service(manifest, engine, MemoryStore())
    sent = list(scans.approach(seconds=1, fps=30).packets())
    session_id = await service.open_session(NewSession())
    for packet in sent:
        await service.step(session_id, Packet.model_validate(packet))
    assert (runs_of(service, "load"), runs_of(service, "decode"), runs_of(service, "save")) == (1, 6, 30)


async def test_what_a_replica_remembers_never_overrides_the_store(manifest, engine, packets):
    store = MemoryStore()
    here = Service(manifest, engine, store)
    there = Service(manifest, engine, store)
    session_id = await here.open_session(NewSession())
    await here.step(session_id, packets[0])
    step = await there.step(session_id, packets[1])
    assert await here.step(session_id, packets[1]) == step
    assert (await store.load(session_id)).revision == 2
    await here.step(session_id, packets[2])
    await there.close_session(session_id)
    with pytest.raises(NotFound):
        await here.step(session_id, packets[3])


async def test_work_past_the_limit_is_refused_at_once(manifest, engine, packets):
    service = Service(manifest, engine, MemoryStore(), max_steps=2)
    sessions = [await service.open_session(NewSession()) for _ in range(3)]
    results = await asyncio.gather(*(service.step(name, packets[0]) for name in sessions), return_exceptions=True)
    assert [type(result) for result in results] == [Step, Step, Overloaded]
    assert (await service.step(sessions[2], packets[0])).plane


def test_an_unforeseen_error_is_logged_without_its_text(caplog):
    with caplog.at_level(logging.ERROR):
        error = public_error(KeyError("Jane Doe"))
    assert error.code == "internal"
    assert "KeyError" in caplog.text
    assert "Jane" not in caplog.text + error.message
