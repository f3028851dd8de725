"""Defines the service's Prometheus metrics. No label takes a value that a client chooses."""

import time
from functools import cache
from typing import get_args

from cachetools import TTLCache
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector

from sonoguide import limits
from sonoguide.messages import ProbeStatus, Reset, Step

_BUCKETS_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.167, 0.33, 1, 5)
_ACTIVE_SECONDS = 5


class Metrics:
    """Holds one service's metrics, in a registry of their own."""

    def __init__(self) -> None:
        registry = self.registry = CollectorRegistry()
        ProcessCollector(namespace="sonoguide", registry=registry)
        self.release = Info("sonoguide_release", "The release being served.", registry=registry)
        self.release_waiting = Gauge(
            "sonoguide_release_waiting", "1 while the repository's release cannot be loaded.", registry=registry
        )
        self.sessions = Counter("sonoguide_sessions_opened", "Sessions opened.", ["target"], registry=registry)
        packets = Counter("sonoguide_packets", "Live packets accepted.", ["outcome"], registry=registry)
        advice = Counter("sonoguide_probe_status", "Live steps by probe status.", ["status"], registry=registry)
        self.resets = Counter("sonoguide_resets", "Scans that started over.", ["reason"], registry=registry)
        self.clips = Counter("sonoguide_clips", "Clips analysed.", registry=registry)
        self.exams = Counter("sonoguide_exams", "Exams of files assessed.", registry=registry)
        self.errors = Counter("sonoguide_errors", "Failed requests.", ["transport", "code"], registry=registry)
        self.in_flight = Gauge("sonoguide_in_flight", "Work in progress.", ["kind"], registry=registry)
        self.load = Gauge("sonoguide_load", "The queue delay as a share of its limit.", registry=registry)
        self.held_bytes = Gauge("sonoguide_held_bytes", "Bytes of packets held or reserved.", registry=registry)
        self.turned_out = Counter("sonoguide_scans_turned_out", "Scans refused in mid-scan.", registry=registry)
        stage_seconds = Histogram(
            "sonoguide_stage_seconds",
            "Time spent in each stage; `step` is the whole of a live step.",
            ["stage"],
            buckets=_BUCKETS_SECONDS,
            registry=registry,
        )
        # Looking a series up takes longer than adding to it.
        self._stage = cache(stage_seconds.labels)
        self._packets = cache(packets.labels)
        self._advice = cache(advice.labels)
        self._active: TTLCache[str, None] = TTLCache(limits.SESSIONS_IN_PROCESS, _ACTIVE_SECONDS)
        active = Gauge("sonoguide_sessions_active", "Sessions that stepped here in the last 5 s.", registry=registry)
        active.set_function(lambda: len(self._active))

        # A series that first appears at 1 has no rate, so an alert would miss its first event.
        outcomes = ("stepped", "skipped", "dropped", "repeated")
        for counter, labels in (
            (packets, outcomes),
            (advice, get_args(ProbeStatus)),
            (self.resets, get_args(Reset)),
        ):
            for label in labels:
                counter.labels(label)

    def time_stage(self, stage: str, started: float) -> None:
        """Records the time since `started`, which is a reading of `time.perf_counter`."""
        self.observe_stage(stage, time.perf_counter() - started)

    def observe_stage(self, stage: str, seconds: float) -> None:
        """Records how long a stage took."""
        self._stage(stage).observe(seconds)

    def count_step(self, session: str, step: Step, started: float) -> None:
        """Counts a live packet by its outcome, and times it if it was a step."""
        self._packets("dropped" if step.dropped else "skipped" if step.skipped else "stepped").inc()
        if step.reset is not None:
            self.resets.labels(step.reset).inc()
        if step.probe is not None:
            self._active[session] = None
            self._advice(step.probe.status).inc()
            self.time_stage("step", started)

    def count_repeat(self) -> None:
        """Counts a packet that had been answered before."""
        self._packets("repeated").inc()
