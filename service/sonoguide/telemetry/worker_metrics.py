"""Shares the metrics of a server's workers through files, so that any worker can answer a scrape for all."""

import asyncio
import logging
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from prometheus_client import CollectorRegistry, Metric, write_to_textfile
from prometheus_client.parser import text_string_to_metric_families

logger = logging.getLogger(__name__)

_PUBLISH_SECONDS = 1


@dataclass(frozen=True)
class WorkerMetrics:
    """Writes one worker's metrics, and reads every worker's.

    Prometheus's own multiprocess mode has no process metrics, and no gauge that is computed when it is read.
    """

    folder: Path
    worker: int

    async def keep_publishing(self, registry: CollectorRegistry) -> None:
        """Writes this worker's metrics to its file every second, until it is cancelled."""
        is_failing = False
        while True:
            try:
                self.folder.mkdir(mode=0o700, exist_ok=True)  # A cleaner of temporary files may have removed it.
                write_to_textfile(str(self.folder / f"{self.worker}.prom"), registry)
                is_failing = False
            except OSError as error:
                if not is_failing:
                    logger.warning("This worker's metrics are stale until they can be written: %s.", error.strerror)
                is_failing = True
            await asyncio.sleep(_PUBLISH_SECONDS)

    def collect(self) -> Iterable[Metric]:
        """Returns the metrics in all the files. Live values would make a counter fall when another worker answers."""
        families: dict[str, Metric] = {}
        for path in sorted(self.folder.glob("*.prom")):
            for family in text_string_to_metric_families(path.read_text("utf-8")):
                merged = families.setdefault(family.name, Metric(family.name, family.documentation, family.type))
                merged.samples += [s._replace(labels=s.labels | {"worker": path.stem}) for s in family.samples]
        return families.values()
