"""The job that MLServer and LitServe are given: Sonoguide's own step, so that only the serving differs."""

import os
from collections.abc import Sequence

from redis import Redis

from sonoguide.engines.onnx import OnnxEngine
from sonoguide.messages import Packet, Setup
from sonoguide.releases.repository import read_graphs, read_manifest, shipped_repository
from sonoguide.step.observations import Observation
from sonoguide.step.pipeline import Pipeline, StepResult
from sonoguide.step.preparation import PendingStep
from sonoguide.step.state import ScanState
from sonoguide.telemetry.metrics import Metrics


class Scans:
    """Workers share their state through Redis. The peers are spared Sonoguide's guards against repeats and races."""

    def __init__(self) -> None:
        manifest = read_manifest(shipped_repository())
        self._pipeline = Pipeline(manifest, OnnxEngine(read_graphs(shipped_repository(), manifest)), Metrics())
        self._redis = Redis.from_url(url) if (url := os.environ["PEER_REDIS_URL"]) else None
        self._here: dict[str, ScanState] = {}

    def step(self, batch: Sequence[tuple[str, Packet]]) -> list[str]:
        sessions, packets = zip(*batch, strict=True)
        begun = [
            self._pipeline.begin(state or self._pipeline.new_scan("head", Setup()), Observation.of(packet, Setup()))
            for state, packet in zip(self._load(sessions), packets, strict=True)
        ]
        finished = self._pipeline.finish([pending for pending in begun if isinstance(pending, PendingStep)])
        outcomes = dict(
            zip(sessions, (outcome for outcome in finished if isinstance(outcome, StepResult)), strict=True)
        )
        if self._redis:
            self._redis.mset({session: bytes(outcome.state) for session, outcome in outcomes.items()})
        else:
            self._here |= {session: outcome.state for session, outcome in outcomes.items()}
        return [outcome.step.model_dump_json() for outcome in outcomes.values()]

    def _load(self, sessions: Sequence[str]) -> list[ScanState | None]:
        if self._redis:
            stored = self._redis.mget(sessions)
            return [ScanState.from_bytes(state) if isinstance(state, bytes) else None for state in stored]
        return [self._here.get(session) for session in sessions]
