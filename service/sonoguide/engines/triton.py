"""A Triton server that has loaded the same repository."""

from collections.abc import Iterable
from typing import Any

import grpc
import numpy as np
from tritonclient.grpc.service_pb2 import ModelInferRequest, ModelMetadataRequest, ModelReadyRequest
from tritonclient.grpc.service_pb2_grpc import GRPCInferenceServiceStub

from sonoguide.engines import Tensors
from sonoguide.errors import Unavailable
from sonoguide.releases.contract import ModelName, Signature, TensorSpec
from sonoguide.releases.manifest import Manifest

_TIMEOUT_SECONDS = 5.0
_TYPES = {"uint8": "UINT8", "float32": "FP32"}
_CHANNEL = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.max_reconnect_backoff_ms", 1000),  # the default of two minutes would outlast a restart
    ("grpc.enable_http_proxy", 0),  # frames must not follow a proxy variable out of the hospital
]


class Triton:
    def __init__(self, url: str) -> None:
        self._channel = grpc.insecure_channel(url, _CHANNEL)

    def engine(self, manifest: Manifest) -> "TritonEngine":
        return TritonEngine(GRPCInferenceServiceStub(self._channel), manifest)

    def close(self) -> None:
        self._channel.close()


class TritonEngine:
    """Speaks Triton's protocol through its stub: the client's wrappers search the reply once for each output."""

    def __init__(self, stub: GRPCInferenceServiceStub, manifest: Manifest) -> None:
        self._stub = stub
        self._pins = {name: (manifest.folder(name), str(model.version)) for name, model in manifest.models.items()}

    def run(self, model: ModelName, inputs: Tensors) -> Tensors:
        request = ModelInferRequest(
            model_name=self._pins[model][0],
            model_version=self._pins[model][1],
            inputs=[{"name": name, "datatype": _TYPES[x.dtype.name], "shape": x.shape} for name, x in inputs.items()],
            raw_input_contents=[x.tobytes() for x in inputs.values()],
        )
        try:
            reply = self._stub.ModelInfer(request, timeout=_TIMEOUT_SECONDS)
        except grpc.RpcError as error:
            raise Unavailable("engine_unavailable", f"Triton did not run the {model} ({error.code()}).") from None
        outputs = zip(reply.outputs, reply.raw_output_contents, strict=True)
        return {output.name: np.frombuffer(raw, np.float32).reshape(tuple(output.shape)) for output, raw in outputs}

    def signature(self, model: ModelName) -> Signature:
        name, version = self._pins[model]
        try:
            reply = self._stub.ModelMetadata(ModelMetadataRequest(name=name, version=version), timeout=_TIMEOUT_SECONDS)
        except grpc.RpcError as error:
            raise Unavailable("engine_unavailable", f"Triton has not loaded the {model} ({error.code()}).") from None
        return Signature(inputs=_specs(reply.inputs), outputs=_specs(reply.outputs))

    def is_ready(self) -> bool:
        requests = (ModelReadyRequest(name=name, version=version) for name, version in self._pins.values())
        try:
            return all(self._stub.ModelReady(request, timeout=_TIMEOUT_SECONDS).ready for request in requests)
        except grpc.RpcError:
            return False


def _specs(tensors: Iterable[Any]) -> dict[str, TensorSpec]:
    types = {theirs: ours for ours, theirs in _TYPES.items()}
    return {
        tensor.name: TensorSpec(
            shape=tuple(length if length > 0 else None for length in tensor.shape[1:]),
            dtype=types.get(tensor.datatype, tensor.datatype),
        )
        for tensor in tensors
    }
