import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from sonoguide import messages
from sonoguide.client import open_scan
from sonoguide.errors import SonoguideError
from sonoguide.messages import Frame, Packet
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
