"""The engine that runs models on a Triton server, which must have loaded the same repository."""

import logging
import secrets
import ssl
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import grpc
import numpy as np
from tritonclient.grpc.service_pb2 import ModelInferRequest, ModelMetadataRequest, ModelReadyRequest
from tritonclient.grpc.service_pb2_grpc import GRPCInferenceServiceStub

from sonoguide.engines import Tensors
from sonoguide.engines.echo import ECHO, echo_of
from sonoguide.errors import InvalidInput, SonoguideError, Unavailable
from sonoguide.releases.contract import ModelName, Signature, TensorSpec
from sonoguide.releases.manifest import Manifest

logger = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 5.0
_ABANDONED_SECONDS = 600
_TYPES = {"uint8": "UINT8", "float32": "FP32"}
_CHANNEL = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.max_reconnect_backoff_ms", 1000),  # the default of two minutes would outlast a restart
    ("grpc.min_reconnect_backoff_ms", 3000),  # in fact how long connecting may take, and 20 s by default
    ("grpc.use_local_subchannel_pool", 1),  # or a new channel would take over the old one's connection
    ("grpc.enable_http_proxy", 0),  # frames must not follow a proxy variable out of the hospital
]
_RETRYABLE = {
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.RESOURCE_EXHAUSTED,
    grpc.StatusCode.INTERNAL,  # a broken stream, or a backend that Triton is starting again
    grpc.StatusCode.NOT_FOUND,  # a model that it has yet to load
}


def tls_credentials(
    authority: Path | None, certificate: Path | None, key: Path | None
) -> grpc.ChannelCredentials | None:
    """Checks the TLS files and returns gRPC's credentials, or None if no file is given."""
    if not (authority or certificate or key):
        return None
    if not authority or bool(certificate) != bool(key):
        raise InvalidInput("bad_setting", "TLS to Triton needs its authority, and a certificate needs its key.")
    try:  # gRPC would take any file, and fail each call
        context = ssl.create_default_context(cafile=authority)
        if certificate:
            context.load_cert_chain(certificate, key, password="")
    except OSError:
        raise InvalidInput("bad_setting", "Triton's TLS files are not PEM, or the key does not fit.") from None
    files = (path.read_bytes() if path else None for path in (authority, key, certificate))
    return grpc.ssl_channel_credentials(*files)


class Triton:
    """One connection, which the engines of all releases share."""

    def __init__(
        self, url: str, tls: grpc.ChannelCredentials | None = None, timeout_seconds: float = _TIMEOUT_SECONDS
    ) -> None:
        if "://" in url:
            raise InvalidInput("bad_setting", "The Triton URL must be the HOST:PORT of its gRPC port, with no scheme.")
        self._url = url
        self._tls = tls
        self._timeout_seconds = timeout_seconds
        self._abandoned: set[grpc.Future[Any]] = set()  # gRPC cancels a call that nobody holds
        self._connect()

    def engine(self, manifest: Manifest) -> "TritonEngine":
        """Returns an engine that runs this release's versions of the models."""
        return TritonEngine(self, manifest)

    def call(self, method: str, request: Any, model: ModelName) -> Any:
        """Makes one gRPC call. It raises `Unavailable` only if another try may succeed."""
        stub = self._stub
        # A call is left to finish, never cancelled: that can crash Triton, or give its output to another call.
        call = getattr(stub, method).future(request, timeout=_ABANDONED_SECONDS)
        try:
            return call.result(self._timeout_seconds)
        except grpc.FutureTimeoutError:
            self._abandoned.add(call)
            call.add_done_callback(self._abandoned.discard)
            if stub is self._stub:  # gRPC would keep a silent connection for hours
                self._connect()
            raise Unavailable("engine_unavailable", f"Triton did not answer for the {model} in time.") from None
        except grpc.RpcError as error:
            status = error.code()
            handshake = "handshake failed" in (error.details() or "").lower()
        cause = "the TLS handshake failed" if handshake else status.name
        if status in _RETRYABLE:
            raise Unavailable("engine_unavailable", f"Triton did not answer for the {model} ({cause}).")
        raise SonoguideError("engine_failed", f"Triton refused the {model} ({cause}). Its log says why.")

    def close(self) -> None:
        """Closes the connection."""
        self._channel.close()

    def _connect(self) -> None:
        """Opens a new connection. The old one closes when its last call ends."""
        url = self._url
        channel = grpc.secure_channel(url, self._tls, _CHANNEL) if self._tls else grpc.insecure_channel(url, _CHANNEL)
        self._channel = channel
        self._stub = GRPCInferenceServiceStub(channel)


class TritonEngine:
    """An `Engine` that calls Triton's stub directly, since its client library searches a reply once for each output."""

    def __init__(self, triton: Triton, manifest: Manifest) -> None:
        self._call = triton.call
        self._pins = {name: (manifest.folder(name), str(model.version)) for name, model in manifest.models.items()}

    def run(self, model: ModelName, inputs: Tensors) -> Tensors:
        request = ModelInferRequest(
            id=secrets.token_hex(8),
            model_name=self._pins[model][0],
            model_version=self._pins[model][1],
            inputs=[{"name": name, "datatype": _TYPES[x.dtype.name], "shape": x.shape} for name, x in inputs.items()],
            raw_input_contents=[x.tobytes() for x in inputs.values()],
        )
        reply = self._call("ModelInfer", request, model)
        if reply.id != request.id or (outputs := _outputs_for(inputs, reply)) is None:
            logger.error("Triton answered another call. Upgrade it.")
            raise Unavailable("engine_unavailable", f"Triton answered another call for the {model}.")
        return outputs

    def signature(self, model: ModelName) -> Signature:
        name, version = self._pins[model]
        reply = self._call("ModelMetadata", ModelMetadataRequest(name=name, version=version), model)
        return Signature(inputs=_specs(reply.inputs), outputs=_specs(reply.outputs))

    def is_ready(self) -> bool:
        try:
            return all(
                self._call("ModelReady", ModelReadyRequest(name=name, version=version), model).ready
                for model, (name, version) in self._pins.items()
            )
        except SonoguideError:
            return False


def _outputs_for(inputs: Tensors, reply: Any) -> Tensors | None:
    """Returns the reply's tensors, or None if any of them is of another call, whose batch may have another size."""
    try:
        outputs = {
            output.name: np.frombuffer(raw, np.float32).reshape(tuple(output.shape))
            for output, raw in zip(reply.outputs, reply.raw_output_contents, strict=True)
        }
    except ValueError:
        return None
    if len({tensor.shape[:1] for tensor in (*inputs.values(), *outputs.values())}) > 1:
        return None
    echo = outputs.pop(ECHO, None)  # the graphs of 0.3.0 have none
    return outputs if echo is None or echo.tobytes() == echo_of({**inputs, **outputs}).tobytes() else None


def _specs(tensors: Iterable[Any]) -> dict[str, TensorSpec]:
    types = {theirs: ours for ours, theirs in _TYPES.items()}
    return {
        tensor.name: TensorSpec(
            shape=tuple(length if length > 0 else None for length in tensor.shape[1:]),
            dtype=types.get(tensor.datatype, tensor.datatype),
        )
        for tensor in tensors
    }
