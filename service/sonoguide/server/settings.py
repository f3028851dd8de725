"""The settings of a server."""

from dataclasses import dataclass, field
from pathlib import Path

from sonoguide import limits
from sonoguide.engines import Device
from sonoguide.releases.repository import shipped_repository


@dataclass(frozen=True)
class Settings:
    """Holds one field for each flag of `sonoguide serve`, with its default. `docs/operating.md` explains them."""

    host: str = "127.0.0.1"
    http_port: int = 8080
    grpc_port: int = 50051
    redis_url: str | None = field(default=None, repr=False)
    triton_url: str | None = None
    triton_tls_ca: Path | None = None
    triton_tls_certificate: Path | None = None
    triton_tls_key: Path | None = None
    model_repository: Path = field(default_factory=shipped_repository)
    device: Device = "cpu"
    workers: int = 1
    threads: int | None = None  # None gives each worker its share of the cores.
    api_keys: tuple[str, ...] = field(default=(), repr=False)
    allowed_origins: tuple[str, ...] = ()
    tls_certificate: Path | None = None
    tls_key: Path | None = None
    tls_client_ca: Path | None = None
    max_steps: int = limits.STEPS_AT_ONCE
    max_queue_ms: float = limits.QUEUE_DELAY_MS
    max_held_mb: int = limits.HELD_MB
    max_jobs: int = limits.JOBS_AT_ONCE
    job_niceness: int = limits.JOB_NICENESS
    drain_seconds: float = 2
