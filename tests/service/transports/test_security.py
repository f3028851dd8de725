import base64
import json
import re
import shutil
import socket
import ssl
import subprocess
import sys
from pathlib import Path

import grpc
import httpx
import psutil
import pytest
import trustme
from tests.support import servers
from tests.support.medical_files import PATIENT, dicom
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from sonoguide.client import Tls, open_scan
from sonoguide.errors import SonoguideError
from sonoguide.messages import Packet

pytestmark = pytest.mark.slow

KEY = "first-key-0123456789"
OTHER_KEY = "other-key-0123456789"
PAGE = "https://school.example"


def bearer(key):
    return {"authorization": f"Bearer {key}"}


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keyed")
    (folder / "keys").write_text(f"\ufeff{OTHER_KEY}\r\n\r\n", encoding="utf-8")
    options = ["--api-keys-file", folder / "keys", "--allow-origins", PAGE]
    with servers.service(folder, *options, env={"SONOGUIDE_API_KEYS": KEY}, headers=bearer(KEY)) as running:
        yield running


@pytest.mark.parametrize(
    ("options", "keys", "cause"),
    [
        (["--host", "0.0.0.0"], "", "needs API keys"),
        ([], "short", "16 characters"),
        (["--allow-origins", "*"], "", "in full"),
    ],
)
def test_an_unsafe_setting_is_a_start_up_error(monkeypatch, options, keys, cause):
    monkeypatch.setenv("SONOGUIDE_API_KEYS", keys)
    result = servers.sonoguide("serve", "--http-port", 0, "--grpc-port", 0, *options, timeout=60)
    assert result.returncode == 1
    assert cause in result.stderr


def test_only_health_and_the_page_need_no_key(keyed):
    with httpx.Client(base_url=keyed.http.base_url, headers=bearer(KEY + "x"), trust_env=False) as stranger:
        found = {
            path: stranger.get(path).status_code for path in ("/", "/healthz", "/readyz", "/metrics", "/v1/models")
        }
        assert list(found.values()) == [200, 200, 200, 401, 401]
        assert stranger.post("/v1/sessions").json()["error"]["code"] == "unauthenticated"


def test_openapi_says_which_operations_need_a_key(keyed):
    schema = keyed.http.get("/openapi.json").json()
    assert schema["components"]["securitySchemes"]["key"]["scheme"] == "bearer"
    for path, operations in schema["paths"].items():
        for method, operation in operations.items():
            is_refused = keyed.http.request(method, path, headers={"authorization": ""}).status_code == 401
            assert operation.get("security") == ([{"key": []}] if is_refused else None), path


def test_a_key_is_checked_before_the_body_is_sent(keyed):
    with socket.create_connection((keyed.http.base_url.host, keyed.http.base_url.port), timeout=30) as connection:
        connection.sendall(b"POST /v1/clips HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999999\r\n\r\n")
        assert connection.recv(12) == b"HTTP/1.1 401"
    with grpc.insecure_channel(keyed.grpc) as channel, pytest.raises(grpc.RpcError) as refusal:
        channel.unary_unary("/sonoguide.v1.ScanService/OpenSession")(b"\xff not protobuf")
    assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED


async def test_a_session_belongs_to_its_key_on_both_ports(keyed):
    async with open_scan(keyed.grpc, api_key=KEY) as scan:
        path = f"/v1/sessions/{scan.session_id}"
        assert keyed.http.post(f"{path}/steps", json={"sequence": 1}, headers=bearer(OTHER_KEY)).status_code == 404
        assert keyed.http.delete(path, headers=bearer(OTHER_KEY)).status_code == 404
        assert keyed.post(scan.session_id, {"sequence": 1}).status_code == 200
        assert (await scan.step(Packet(sequence=2))).skipped
    with pytest.raises(SonoguideError, match="API key"):
        async with open_scan(keyed.grpc):
            pass


def test_only_a_listed_origin_may_read_replies(keyed):
    asking = {"access-control-request-method": "POST", "access-control-request-headers": "authorization,content-type"}
    for origin, allowed in ((PAGE, PAGE), ("https://other.example", None)):
        for response in (
            keyed.http.options("/v1/sessions", headers=asking | {"origin": origin, "authorization": ""}),
            keyed.http.post("/v1/sessions", headers={"origin": origin, "authorization": ""}),
        ):
            assert response.headers.get("access-control-allow-origin") == allowed


@pytest.mark.parametrize(
    "headers", [{"origin": PAGE}, {"origin": "null"}, {"host": "rebound.example", "origin": "http://rebound.example"}]
)
def test_without_keys_a_foreign_page_cannot_drive_the_service(server, headers):
    assert server.http.post("/v1/sessions", headers=headers).json()["error"]["code"] == "foreign_origin"
    assert server.http.post("/v1/clips", files={"clip": b"x"}, headers=headers).status_code == 403


def test_the_websocket_has_the_same_rules(server, keyed):
    def practice(running, **options):
        return connect(f"ws://{running.http.base_url.netloc.decode()}/v1/practice", proxy=None, **options)

    for running, options, status in ((server, {"origin": PAGE}, 403), (keyed, {}, 401)):
        with pytest.raises(InvalidStatus, match=str(status)):
            practice(running, **options)
    with practice(keyed, subprotocols=["sonoguide", f"bearer.{KEY.encode().hex()}"]) as stream:
        for text, part in (('{"tilt": NaN}', "error"), ('{"tilt": 1}', "step")):
            stream.send(text)
            assert json.loads(stream.recv(60))[part]


@pytest.mark.parametrize("mutual", [False, True])
async def test_tls_on_both_ports(tmp_path, mutual):
    authority = trustme.CA()
    ca = tmp_path / "ca.pem"
    own = tmp_path / "own.pem"
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own)
    anonymous = ssl.create_default_context(cafile=ca)
    known = ssl.create_default_context(cafile=ca)
    known.load_cert_chain(own)
    options = ["--tls-certificate", own, "--tls-key", own, *["--tls-client-ca", ca] * mutual]
    with servers.service(tmp_path, *options, verify=known if mutual else anonymous) as server:
        assert server.open()
        async with open_scan(server.grpc, tls=Tls(ca, own, own) if mutual else Tls(ca)) as scan:
            assert (await scan.step(Packet(sequence=1))).skipped
        with pytest.raises(httpx.TransportError):
            httpx.get(
                server.http.base_url.copy_with(scheme="https" if mutual else "http"), verify=anonymous, trust_env=False
            )
        with pytest.raises(SonoguideError):
            async with open_scan(server.grpc, tls=Tls(ca) if mutual else None, retry_seconds=0):
                pass


def test_no_patient_data_gets_out_and_no_other_connection_is_opened(tmp_path, redis_url, triton_url, scan):
    """strace sees every connection, also those that native libraries make."""
    trace = tmp_path / "trace"
    name = PATIENT.encode()
    command = [servers.tool("strace"), "-f", "-qq", "--seccomp-bpf", "-e", "trace=connect", "-o", trace]
    backends = ["--redis-url", redis_url, "--triton-url", triton_url]
    with servers.service(tmp_path, *backends, wrapper=command) as server:
        cine = dicom(scan.frames[:3], FrameTime="100")
        replies = [
            server.clip(clip=(PATIENT, content), imu=(PATIENT, imu))
            for content in (cine, cine[:-999], cine.replace(b"100 ", b"Doe "), name, scan.mp4()[:5000] + name)
            for imu in (scan.imu_csv(), b"Timestamp (us),W,X,Y,Z\n" + name + b",1,0,0,0")
        ]
        replies += [
            server.post(server.open(), packet)
            for packet in (
                next(scan.packets()),
                {PATIENT: 1},
                {"sequence": 1, "frame": {"time_us": 0, "encoded": PATIENT}},
            )
        ]
        replies += [
            server.http.get(f"/{PATIENT}?{PATIENT}", headers={"x-request-id": PATIENT}),
            server.post(PATIENT, {"sequence": 1}),
            server.clip({"target": PATIENT, "mounting": PATIENT}, clip=cine),
            server.http.post("/v1/clips", content=name, headers={"content-type": "multipart/form-data; boundary=x"}),
            server.http.get("/metrics"),
        ]
        with grpc.insecure_channel(server.grpc) as channel, pytest.raises(grpc.RpcError) as refusal:
            channel.unary_unary("/sonoguide.v1.ScanService/OpenSession")(b"\x0a\x08" + name)
        (service,) = psutil.Process(server.process.pid).children()
        service.terminate()
        server.process.wait(30)

    assert {reply.status_code for reply in replies} == {200, 404, 422}
    written = server.log.read_text("utf-8") + refusal.value.details() + "".join(f"{r.headers}{r.text}" for r in replies)
    assert "Doe" not in written
    assert base64.b64encode(name).decode()[:8] not in written
    ports = set(re.findall(r"port=htons\((\d+)\)", trace.read_text("utf-8")))
    assert ports == {url.rpartition(":")[2] for url in (redis_url, triton_url)}


def test_schemathesis_finds_no_server_error(server, tmp_path):
    command = [
        shutil.which("schemathesis", path=str(Path(sys.executable).parent)),
        "run",
        f"{server.http.base_url}/openapi.json",
    ]
    options = ["--checks=not_a_server_error", "--max-examples=25", "--seed=0", "--phases=coverage,fuzzing,stateful"]
    result = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, encoding="utf-8")
    assert result.returncode == 0, result.stdout[-3000:]
    assert server.metrics()["sonoguide_errors_total", "bad_request", "rest"] > 50
    assert server.metrics()["sonoguide_errors_total", "internal", "rest"] == 0
