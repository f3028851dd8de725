"""LitServe as its manual advises: a worker for each core, batches, and the fast queue."""

import sys
from typing import Any

import litserve
from fastapi import Response

from benchmarks.peers.scans import Scans
from sonoguide.messages import Packet


class ScanApi(litserve.LitAPI):  # type: ignore[misc]
    def setup(self, device: str) -> None:
        self._scans = Scans()

    def decode_request(self, request: dict[str, Any]) -> tuple[str, Packet]:
        return request["session"], Packet.model_validate(request["packet"])

    def predict(self, batch: list[tuple[str, Packet]]) -> list[str]:
        return self._scans.step(batch)

    def encode_response(self, step: str) -> Response:
        return Response(step, media_type="application/json")


if __name__ == "__main__":
    port, workers, batch = map(int, sys.argv[1:4])
    api = ScanApi(max_batch_size=batch, batch_timeout=float(sys.argv[4]))
    server = litserve.LitServer(api, accelerator="cpu", devices=1, workers_per_device=workers, fast_queue=True)
    server.run(host="127.0.0.1", port=port, num_api_servers=1, log_level="warning", generate_client_file=False)
