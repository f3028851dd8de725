"""The link to a real Triton, which speaks mutual TLS and has loaded the skill model alone."""

import gc
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import psutil
import pytest
from tests.support import certificates, servers
from tests.support.relay import relay
from tritonclient.grpc.service_pb2 import ModelStatisticsRequest

from sonoguide.engines.triton import Triton, tls_credentials
from sonoguide.errors import InvalidInput, SonoguideError, Unavailable
from sonoguide.releases.repository import read_manifest

pytestmark = pytest.mark.slow

MANIFEST = read_manifest(servers.REPOSITORY)


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    return certificates.issue(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="module")
def running(tmp_path_factory, pems):
    """It also has the model under another name, with no thread count."""
    folder = tmp_path_factory.mktemp("triton")
    config = (servers.REPOSITORY / "skill/config.pbtxt").read_text("utf-8") + "instance_group { count: 1 }\n"
    untuned = config.replace('"skill"', '"untuned"').replace("intra_op_thread_count", "unread")
    for name, text in {"skill": config, "untuned": untuned}.items():
        copy = shutil.copytree(servers.REPOSITORY / "skill", folder / "models" / name)
        (copy / "config.pbtxt").write_text(text)
    tls = [f"--grpc-root-cert={pems.authority}", f"--grpc-server-cert={pems.certificate}"]
    tls += [f"--grpc-server-key={pems.key}", "--grpc-use-ssl-mutual=true"]
    with servers.triton(folder, folder / "models", *tls) as started:
        yield started


@pytest.fixture
def engine(running, pems):
    with closing(Triton(running.url, tls_credentials(*pems))) as triton:
        yield triton.engine(MANIFEST)


def score(engine, width=None):
    width = width or engine.signature("skill").inputs["features"].shape[0]
    return engine.run("skill", {"features": np.ones((1, width), "f4")})["score"].tolist()


def test_the_shipped_config_holds_a_model_to_one_thread(running):
    assert sorted(servers.triton_threads(running)) == ["1", "one for each core"]


def test_a_silent_connection_is_replaced(running, pems, engine):
    with relay(running.port) as link, closing(Triton(link.address, tls_credentials(*pems), 2)) as triton:
        relayed = triton.engine(MANIFEST)
        assert score(relayed) == score(engine)
        link.silence()
        with pytest.raises(Unavailable, match="in time"):
            score(relayed)
        assert score(relayed) == score(engine)


def test_a_late_call_is_left_to_finish_and_its_connection_then_closes(running, pems):
    """Cancelled calls have crashed this Triton, and put wrong numbers in the replies to others."""
    with closing(Triton(running.url, tls_credentials(*pems), 2)) as triton:

        def finished():
            (model,) = triton.call("ModelStatistics", ModelStatisticsRequest(name="skill"), "skill").model_stats
            return model.inference_count

        def connections():
            gc.collect()
            return {each.laddr for each in psutil.Process().net_connections() if each.raddr[1:] == (running.port,)}

        others = connections()
        engine = triton.engine(MANIFEST)
        width = engine.signature("skill").inputs["features"].shape[0]
        before = finished()
        (first,) = connections() - others
        with running.paused(), ThreadPoolExecutor(8) as pool:
            calls = [pool.submit(score, engine, width) for _ in range(8)]
            assert {type(call.exception()) for call in calls} == {Unavailable}
        del calls  # their tracebacks hold the connection
        running.wait_until(lambda: finished() == before + 8, 30)
        running.wait_until(lambda: first not in connections(), 30)


def test_the_reply_to_another_call_is_not_used(engine, monkeypatch):
    width = engine.signature("skill").inputs["features"].shape[0]
    call = engine._call
    replies = []

    def repeating_the_first(*arguments):
        replies.append(call(*arguments))
        return replies[0]

    monkeypatch.setattr(engine, "_call", repeating_the_first)
    score(engine, width)
    with pytest.raises(Unavailable, match="another call"):
        score(engine, width)


@pytest.mark.parametrize("crossed", ["input", "output", "length", "batch"])
def test_another_calls_numbers_are_not_used_though_they_bear_the_right_id(engine, monkeypatch, crossed):
    width = engine.signature("skill").inputs["features"].shape[0]
    call = engine._call

    def crossing(method, request, model):
        if crossed == "input":
            request.raw_input_contents[0] = np.full(width, 0.37, np.float32).tobytes()
        reply = call(method, request, model)
        index = [output.name for output in reply.outputs].index("score")
        if crossed == "output":
            reply.raw_output_contents[index] = bytes(len(reply.raw_output_contents[index]))
        if crossed in ("length", "batch"):
            reply.raw_output_contents[index] *= 2
        if crossed == "batch":
            reply.outputs[index].shape[0] *= 2
        return reply

    monkeypatch.setattr(engine, "_call", crossing)
    with pytest.raises(Unavailable, match="another call"):
        score(engine, width)


def test_only_what_may_pass_is_retryable(engine):
    with pytest.raises(SonoguideError) as refusal:
        score(engine, width=3)
    assert (refusal.value.code, refusal.value.retryable) == ("engine_failed", False)


@pytest.mark.parametrize("change", [{"version": 99}, {"folder": "later"}])
def test_a_model_that_is_yet_to_be_loaded_is_worth_another_try(running, pems, change):
    models = {"skill": MANIFEST.models["skill"].model_copy(update=change)}
    with closing(Triton(running.url, tls_credentials(*pems))) as triton:
        engine = triton.engine(MANIFEST.model_copy(update={"models": models}))
        assert not engine.is_ready()
        for width in (None, 3):  # asks for its signature, and runs it
            with pytest.raises(Unavailable):
                score(engine, width)


def test_no_frame_goes_to_a_triton_that_another_authority_signed(running, pems, tmp_path):
    tls = tls_credentials(certificates.issue(tmp_path).authority, pems.certificate, pems.key)
    with closing(Triton(running.url, tls)) as triton, pytest.raises(Unavailable, match="TLS handshake"):
        score(triton.engine(MANIFEST), width=3)


def test_tls_files_that_cannot_work_are_refused_at_the_start(pems, tmp_path):
    other = certificates.issue(tmp_path)
    for files in ((None, *pems[1:]), (*pems[:2], None), (pems.key, None, None), (*pems[:2], other.key)):
        with pytest.raises(InvalidInput):
            tls_credentials(*files)


def test_the_service_takes_its_tls_files_from_its_flags(running, pems, tmp_path):
    """It gets as far as learning that this Triton lacks the encoder."""
    flags = [f"--triton-tls-{name}={path}" for name, path in zip(("ca", "certificate", "key"), pems, strict=True)]
    with servers.service(tmp_path, "--triton-url", running.url, *flags) as server:
        server.wait_until(lambda: "Still serving" in server.log.read_text("utf-8"))
        assert "the combined (NOT_FOUND)" in server.log.read_text("utf-8")
