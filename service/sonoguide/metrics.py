"""Prometheus metrics. No label takes a value that a client chooses."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info, ProcessCollector

_BUCKETS_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.167, 0.33, 1, 5)


class Metrics:
    def __init__(self, release: str) -> None:
        registry = self.registry = CollectorRegistry()
        ProcessCollector(namespace="sonoguide", registry=registry)
        Info("sonoguide_release", "The release being served.", registry=registry).info({"release": release})
        self.sessions = Counter("sonoguide_sessions_opened", "Sessions opened.", ["target"], registry=registry)
        self.packets = Counter("sonoguide_packets", "Live packets accepted.", ["outcome"], registry=registry)
        self.advice = Counter("sonoguide_probe_status", "Live steps by probe status.", ["status"], registry=registry)
        self.clips = Counter("sonoguide_clips", "Clips analysed.", registry=registry)
        self.errors = Counter("sonoguide_errors", "Failed requests.", ["transport", "code"], registry=registry)
        self.in_flight = Gauge("sonoguide_in_flight", "Work in progress.", ["kind"], registry=registry)
        self.stage_seconds = Histogram(
            "sonoguide_stage_seconds",
            "Time spent in each stage; `step` is the whole of a live step.",
            ["stage"],
            buckets=_BUCKETS_SECONDS,
            registry=registry,
        )
