import json
import os
import shutil

import pytest
from tests.support import scans, servers
from tests.support.neighbours import LINES, received, sent

pytestmark = pytest.mark.slow


def test_sigterm_turns_unready_drains_and_exits(tmp_path, scan):
    with servers.service(tmp_path, "--drain-seconds", 600) as server:
        session_id = server.open()
        server.process.terminate()
        server.wait_until(lambda: server.http.get("/readyz").status_code == 503)
        assert server.http.get("/healthz").json() == {"status": "ok"}
        assert server.post(session_id, next(scan.packets())).status_code == 200
        server.process.terminate()
        assert server.process.wait(30) == 0
    assert {json.loads(line)["level"] for line in server.log.read_text("utf-8").splitlines()} == {"info"}


def test_sigterm_tells_each_clips_client_to_try_elsewhere(tmp_path, scan):
    files = {"clip": scans.video([picture[::8, ::8].copy() for picture in scan.frames] * 100, 6, "mpeg4", "yuv420p")}
    with (
        servers.service(tmp_path) as server,
        sent(server, "/v1/clips", files=files) as whole,
        sent(server, "/v1/clips", files=files, withheld=9) as uploading,
        server.http.stream("POST", "/v1/clips", files=files, headers=LINES) as streamed,
    ):
        for job_process in server.family()[1:]:
            job_process.suspend()  # No clip can then finish in time, however fast the machine is.
        server.process.terminate()
        *steps, last = map(json.loads, streamed.iter_lines())
        assert steps[0]["step"]
        assert last["error"]["code"] == "stopping"
        for connection in (whole, uploading):
            head, _, body = received(connection).partition(b"\r\n\r\n")
            assert head.startswith(b"HTTP/1.1 503")
            assert json.loads(body)["error"] == last["error"]
        assert server.process.wait(30) == 0


def test_a_failed_request_can_be_found_in_the_log_by_its_id(server):
    request_id = server.post("0" * 32, {"sequence": 1}).headers["x-request-id"]
    found = server.wait_until(lambda: [x for x in server.log.read_text("utf-8").splitlines() if request_id in x])
    assert {"route": "step", "status": 404, "code": "session_not_found"}.items() <= json.loads(found[0]).items()


@pytest.mark.parametrize("taken", ["--http-port", "--grpc-port"])
def test_a_port_in_use_is_an_error(server, taken):
    port = server.http.base_url.port if taken == "--http-port" else server.grpc.rpartition(":")[2]
    result = servers.sonoguide("serve", "--http-port", 0, "--grpc-port", 0, taken, port, timeout=60)
    assert result.returncode == 1
    assert "Cannot listen" in result.stderr


def test_readiness_follows_redis(tmp_path):
    port = servers.free_port()
    with servers.service(tmp_path, "--redis-url", f"redis://127.0.0.1:{port}") as server:
        assert server.http.get("/readyz").status_code == 503
        assert server.http.post("/v1/sessions").json()["error"]["code"] == "store_unavailable"
        with servers.redis(tmp_path, port):
            assert server.http.get("/readyz").status_code == 200
            assert server.open()


def test_a_release_that_triton_lacks_is_not_served(triton_url, scan, tmp_path):
    manifest = json.loads((servers.REPOSITORY / "manifest.json").read_text("utf-8"))
    manifest["models"]["combined"]["version"] = 99
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    with servers.service(tmp_path, "--triton-url", triton_url, "--model-repository", tmp_path) as server:
        assert server.http.get("/readyz").status_code == 503
        response = server.post(server.open(), next(scan.packets()))
    assert (response.status_code, response.json()["error"]["code"]) == (503, "engine_unavailable")


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("manifest.json", "{", "no readable manifest"),
        ("manifest.json", '{"format": 99}', "later version"),
        ("skill*/*/model.onnx", "other weights", "not the file that the manifest pins"),
    ],
)
def test_a_damaged_repository_is_a_start_up_error(tmp_path, file, content, cause):
    repository = shutil.copytree(servers.REPOSITORY, tmp_path / "models")
    next(repository.glob(file)).write_text(content)
    result = servers.sonoguide(
        "serve", "--http-port", 0, "--grpc-port", 0, "--model-repository", repository, timeout=60
    )
    assert result.returncode == 1
    assert cause in result.stderr


def test_cuda_is_refused_where_it_would_fall_back_to_the_cpu():
    ports = ["--http-port", 0, "--grpc-port", 0]
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    result = servers.sonoguide("serve", *ports, "--device", "cuda", env=hidden, timeout=60)
    assert result.returncode == 1
    assert "CUDA" in result.stderr
