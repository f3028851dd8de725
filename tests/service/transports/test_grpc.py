import subprocess
import sys
import time

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from hypothesis import given
from hypothesis import strategies as st

from sonoguide import limits, messages
from sonoguide.client import open_scan
from sonoguide.errors import SonoguideError
from sonoguide.messages import Frame, Packet
from sonoguide.transports.grpc import converters, wire
from sonoguide.v1 import sonoguide_pb2 as pb
from sonoguide.v1.sonoguide_pb2_grpc import ScanServiceStub


@pytest.fixture
def channel(server):
    with grpc.insecure_channel(server.grpc) as opened:
        yield opened


def test_health(channel):
    health = health_pb2_grpc.HealthStub(channel)
    request = health_pb2.HealthCheckRequest(service="sonoguide.v1.ScanService")
    assert health.Check(request).status == next(health.Watch(request)).status == health_pb2.HealthCheckResponse.SERVING
    with pytest.raises(grpc.RpcError) as refusal:
        health.Check(health_pb2.HealthCheckRequest(service="other"))
    assert refusal.value.code() == grpc.StatusCode.NOT_FOUND


def test_reflection(channel):
    database = ProtoReflectionDescriptorDatabase(channel)
    assert "sonoguide.v1.ScanService" in database.get_services()
    assert database.FindFileContainingSymbol("sonoguide.v1.Packet").package == "sonoguide.v1"


def test_the_messages_have_the_same_fields_as_in_rest():
    shared = {name: proto for name, proto in pb.DESCRIPTOR.message_types_by_name.items() if hasattr(messages, name)}
    assert len(shared) > 15
    for name, proto in shared.items():
        assert set(proto.fields_by_name) == set(getattr(messages, name).model_fields), name


async def test_extras_match_rest(server, scan):
    include = {"samples": 3, "seed": 7, "saliency": True, "landmarks": True, "pixel_size_mm": 0.4}
    packets = list(scan.packets(include=include))[-10:]
    async with open_scan(server.grpc) as stream:
        steps = [await stream.step(Packet.model_validate(packet)) for packet in packets]
    assert steps[-1].model_dump(mode="json") == server.steps(packets)[-1]
    assert steps[-1].gaze.saliency.startswith(b"\x89PNG")


async def test_the_stream_goes_on_after_a_bad_packet(server, scan):
    good = next(scan.packets())
    async with open_scan(server.grpc) as stream:
        with pytest.raises(SonoguideError) as refusal:
            await stream.step(Packet(sequence=1, frame=Frame(time_us=0, encoded=b"junk")))
        step = await stream.step(Packet.model_validate(good))
    assert refusal.value.code == "bad_frame"
    assert step.model_dump(mode="json") == server.steps([good])[0]


def test_each_packet_is_answered_in_order_without_waiting(channel):
    stub = ScanServiceStub(channel)
    session_id = stub.OpenSession(pb.OpenSessionRequest()).session_id
    packets = [
        pb.Packet(sequence=1),
        pb.Packet(sequence=2, imu=[pb.ImuSample()]),
        pb.Packet(sequence=0),
        pb.Packet(sequence=5, gaze=[pb.GazeSample(x=float("nan"))]),
    ]
    replies = list(stub.Scan(pb.ScanRequest(session_id=session_id, packet=packet) for packet in packets))
    assert [(reply.step.sequence, reply.error.code) for reply in replies] == [
        (1, ""),
        (0, "bad_request"),
        (0, "stale_sequence"),
        (5, ""),
    ]


def test_a_failed_call_carries_its_status_and_code(channel):
    stub = ScanServiceStub(channel)
    for call, request, status, code in [
        (stub.OpenSession, pb.OpenSessionRequest(target="heart"), grpc.StatusCode.INVALID_ARGUMENT, "bad_request"),
        (stub.CloseSession, pb.CloseSessionRequest(session_id="x"), grpc.StatusCode.NOT_FOUND, "session_not_found"),
    ]:
        with pytest.raises(grpc.RpcError) as refusal:
            call(request)
        assert refusal.value.code() == status
        assert dict(refusal.value.trailing_metadata())["sonoguide-error-code"] == code


def test_a_client_may_ping_as_often_as_the_docs_say(server):
    """With a stream, and between streams. The third ping that came too soon would end the connection."""
    options = [
        ("grpc.keepalive_time_ms", 1000 * limits.PING_SECONDS),
        ("grpc.keepalive_permit_without_calls", 1),
        ("grpc.http2.max_pings_without_data", 0),
        ("grpc.use_local_subchannel_pool", 1),
    ]
    states = []

    def quiet(session_id):
        time.sleep(7 * limits.PING_SECONDS)
        yield pb.ScanRequest(session_id=session_id, packet=pb.Packet(sequence=1))

    with grpc.insecure_channel(server.grpc, options) as idle, grpc.insecure_channel(server.grpc, options) as busy:
        session_id = ScanServiceStub(idle).OpenSession(pb.OpenSessionRequest()).session_id
        idle.subscribe(states.append)
        assert [reply.step.sequence for reply in ScanServiceStub(busy).Scan(quiet(session_id))] == [1]
        idle.unsubscribe(states.append)
    assert states == [grpc.ChannelConnectivity.READY]


@given(st.integers(0, 2**63 - 1), st.integers(0, 30_000), st.integers(0, 30_000), st.sampled_from([0, 100_000]))
def test_samples_are_counted_on_the_wire(sequence, imu, gaze, image_bytes):
    packet = pb.Packet(sequence=sequence, frame=pb.Frame(encoded=bytes(image_bytes)), target="head")
    packet.MergeFromString(
        pb.Packet(imu=[{}]).SerializeToString() * imu + pb.Packet(gaze=[{}]).SerializeToString() * gaze
    )
    request, too_many = wire.parsed_request(pb.ScanRequest(session_id="a", packet=packet).SerializeToString())
    assert too_many == (max(imu, gaze) > limits.SENSOR_SAMPLES_PER_PACKET)
    assert request.packet.sequence == sequence
    assert too_many or request.packet == packet


@pytest.mark.parametrize(
    "message", [b"\xff", b"\xff" * 100_000, b"\x0f" * 100_000], ids=["short", "endless", "unknown"]
)
def test_a_message_that_is_not_protobuf_ends_its_stream(channel, message):
    with pytest.raises(grpc.RpcError) as refusal:
        list(channel.stream_stream("/sonoguide.v1.ScanService/Scan")(iter([message])))
    assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_importing_the_client_loads_no_server_or_model_library():
    code = "import sys, sonoguide.client; print(*sys.modules)"
    loaded = {
        name.partition(".")[0] for name in subprocess.check_output([sys.executable, "-c", code], text=True).split()
    }
    servers = {"fastapi", "starlette", "uvicorn", "uvloop", "redis", "prometheus_client"}
    models = {"onnxruntime", "tritonclient", "torch", "numpy", "scipy", "PIL", "av", "pydicom"}
    assert "grpc" in loaded
    assert not loaded & (servers | models)


def test_the_client_reads_a_cue_that_names_no_source():
    step = pb.Step(release="earlier", probe=pb.Probe(status="ok", cue=pb.Cue(manoeuvre="hold")))
    assert converters.step_from_proto(step).probe.cue.source == "guidenet"
