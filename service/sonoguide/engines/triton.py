"""A Triton server that has loaded the same repository."""

from tritonclient.grpc import InferenceServerClient, InferInput
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from sonoguide.engines import Tensors
from sonoguide.errors import Unavailable
from sonoguide.release import Manifest, ModelName

_TIMEOUT_SECONDS = 5.0
_CHANNEL = [
    ("grpc.max_receive_message_length", -1),
    ("grpc.max_reconnect_backoff_ms", 1000),  # the default of two minutes would outlast a restart
    ("grpc.enable_http_proxy", 0),  # frames must not follow a proxy variable out of the hospital
]


class Triton:
    def __init__(self, url: str) -> None:
        self._client = InferenceServerClient(url, channel_args=_CHANNEL)

    def engine(self, manifest: Manifest) -> "TritonEngine":
        return TritonEngine(self._client, manifest)

    def close(self) -> None:
        self._client.close()


class TritonEngine:
    def __init__(self, client: InferenceServerClient, manifest: Manifest) -> None:
        self._client = client
        self._pins = {name: (manifest.folder(name), str(model.version)) for name, model in manifest.models.items()}

    def run(self, model: ModelName, inputs: Tensors) -> Tensors:
        tensors = [
            InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype)).set_data_from_numpy(array)
            for name, array in inputs.items()
        ]
        name, version = self._pins[model]
        try:
            result = self._client.infer(name, tensors, version, client_timeout=_TIMEOUT_SECONDS)
        except InferenceServerException as error:
            raise Unavailable("engine_unavailable", f"Triton did not run the {model} ({error.status()}).") from None
        return {output.name: result.as_numpy(output.name) for output in result.get_response().outputs}

    def is_ready(self) -> bool:
        try:
            return all(
                self._client.is_model_ready(*pin, client_timeout=_TIMEOUT_SECONDS) for pin in self._pins.values()
            )
        except InferenceServerException:
            return False
