"""Opens the engine that the settings name, both in the server and in its job processes."""

from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from typing import TYPE_CHECKING

from sonoguide.engines import Engine
from sonoguide.releases.manifest import Manifest
from sonoguide.releases.repository import read_graphs
from sonoguide.server.settings import Settings
from sonoguide.serving import runtime
from sonoguide.step.pipeline import Pipeline
from sonoguide.step.trial import try_release
from sonoguide.telemetry.metrics import Metrics

if TYPE_CHECKING:
    from sonoguide.engines.triton import Triton

# A job process imports these before its first job.
_JOB_MODULES = ("transports.rest.clip_job", "transports.rest.exam_job", "readers.dicom.studies", "readers.video")


class Engines:
    """Opens an engine for each release. Those on Triton share one connection, which outlives them."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._triton = _connect(settings) if settings.triton_url else None

    def open(self, manifest: Manifest) -> tuple[Engine, Callable[[Metrics], Pipeline]]:
        """Returns the release's engine, and a function that loads the same release in a job process.

        That function holds the graphs, so a job runs the release being served even if its files have gone.
        """
        if self._triton:
            return self._triton.engine(manifest), partial(_on_triton, self._settings, manifest)
        from sonoguide.engines.onnx import OnnxEngine

        open_engine = partial(OnnxEngine, read_graphs(self._settings.model_repository, manifest), self._settings.device)
        return open_engine(), partial(_in_process, open_engine, manifest)

    def close(self) -> None:
        """Closes the connection to Triton, if there is one."""
        if self._triton:
            self._triton.close()


def _connect(settings: Settings) -> "Triton":
    from sonoguide.engines.triton import Triton, tls_credentials

    tls = tls_credentials(settings.triton_tls_ca, settings.triton_tls_certificate, settings.triton_tls_key)
    return Triton(str(settings.triton_url), tls)


def _on_triton(settings: Settings, manifest: Manifest, metrics: Metrics) -> Pipeline:
    _prepare_job_process()
    return Pipeline(manifest, _connect(settings).engine(manifest), metrics)


def _in_process(open_engine: Callable[[], Engine], manifest: Manifest, metrics: Metrics) -> Pipeline:
    _prepare_job_process()
    try_release(manifest, engine := open_engine())  # A model's first run is its slowest.
    return Pipeline(manifest, engine, metrics)


@cache
def _prepare_job_process() -> None:
    for name in _JOB_MODULES:
        import_module(f"sonoguide.{name}")
    runtime.tune(max_reused_bytes=4 * 2**20)
