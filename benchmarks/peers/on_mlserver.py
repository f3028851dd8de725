"""A custom MLServer runtime. Each row of its one input is a serialised `ScanRequest`."""

import asyncio

from mlserver import MLModel
from mlserver.types import InferenceRequest, InferenceResponse, ResponseOutput

from benchmarks.peers.scans import Scans
from sonoguide.transports.grpc.converters import packet_from_proto
from sonoguide.v1.sonoguide_pb2 import ScanRequest


class ScanModel(MLModel):  # type: ignore[misc]
    async def load(self) -> bool:
        self._scans = Scans()
        return True

    async def predict(self, payload: InferenceRequest) -> InferenceResponse:
        requests = map(ScanRequest.FromString, payload.inputs[0].data)
        batch = [(request.session_id, packet_from_proto(request.packet)) for request in requests]
        # A worker has a core to itself. A single process needs threads to use them all.
        in_worker = self.settings.max_batch_size > 1
        steps = self._scans.step(batch) if in_worker else await asyncio.to_thread(self._scans.step, batch)
        output = ResponseOutput(name="step", datatype="BYTES", shape=[len(steps), 1], data=[s.encode() for s in steps])
        return InferenceResponse(model_name=self.name, outputs=[output])
