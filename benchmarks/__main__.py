"""Runs the measurements one after another, on the same cores, and writes the report."""

import asyncio
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from joblib import cpu_count

from benchmarks import clips, report
from benchmarks.bare import bare_cost
from benchmarks.load import Trial, trial, trials_to_capacity
from benchmarks.report import Extras, Results, Row
from benchmarks.stacks import STACKS, Stack, started
from benchmarks.workload import Workload
from sonoguide.backends import open_service
from sonoguide.messages import NewSession
from sonoguide.settings import Settings
from sonoguide.vocabulary import STEPS_PER_SECOND

_SESSIONS_PER_CORE = 10  # a load that every stack but the papers' can hold


def main(
    data: Annotated[Path, typer.Option(envvar="SONOGUIDE_TEST_DATA", exists=True, help="With samples/ and devices/.")],
    output: Annotated[Path, typer.Option(help="For the figures, tables and plot.")] = Path("build/benchmark"),
    seconds: Annotated[float, typer.Option(min=1, help="Of each trial. One session runs for five times that.")] = 6,
    only: Annotated[list[str] | None, typer.Option(help=f"Repeatable: {', '.join(STACKS)} or extras.")] = None,
) -> None:
    if set(parts := only or [*STACKS, "extras"]) - {*STACKS, "extras"}:
        raise typer.BadParameter("--only names no part of the benchmark.")
    bench = _Bench(Workload(data), seconds)
    results = Results(
        machine=report.machine(),
        bare=bare_cost(bench.workload.jpegs, 1000),
        bare_paced=bare_cost(bench.workload.jpegs, round(5 * seconds * STEPS_PER_SECOND), 1 / STEPS_PER_SECOND),
        rows={name: bench.row(name) for name in STACKS if name in parts},
        extras=bench.extras() if "extras" in parts else None,
    )
    typer.echo(report.write(results, output))


class _Bench:
    def __init__(self, workload: Workload, seconds: float) -> None:
        self.workload, self._seconds, self._cores = workload, seconds, cpu_count()
        self._light = _SESSIONS_PER_CORE * self._cores

    def row(self, name: str) -> Row:
        """The bare cost is taken between the trials, since a shared machine's speed drifts."""
        with self._stack(name) as stack:
            if name == "papers":  # they cannot keep up with one scanner, so it waits for them
                alone = self._trial(stack, 1, slowdown=4)
                return Row(stack.ready_seconds, self._bare_ms(), alone, alone, [])
            alone = self._trial(stack, 1, 5 * self._seconds)
            before, light, after = self._bare_ms(), self._trial(stack, self._light), self._bare_ms()
            search = asyncio.run(trials_to_capacity(stack, self.workload, self._seconds, light, self._cores))
            return Row(stack.ready_seconds, (before + after) / 2, alone, light, search)

    def extras(self) -> Extras:
        few = self._light // 2
        with self._stack("grpc") as stack:
            rates = [self._trial(stack, few, hertz=hertz) for hertz in (6, 30, 30, 6)]
        opened = []
        for sessions in (100, 1000):
            with self._stack("grpc") as stack:
                opened.append(self._trial(stack, sessions, 2 * self._seconds, slowdown=sessions / self._light))
        with tempfile.TemporaryDirectory() as folder, self._stack("grpc") as stack:
            paths = self.workload.write_clips(Path(folder), 1, 10)
            analyses = [asyncio.run(clips.analysis(stack, path)) for path in paths]
            beside = asyncio.run(clips.live_beside(stack, paths[-1], self.workload, few, self._seconds))
        return Extras(rates[::3], rates[1:3], opened, analyses, beside, asyncio.run(self._state_bytes()))

    async def _state_bytes(self) -> int:
        """The most that a 30 Hz scan stores."""
        async with open_service(Settings()) as service:
            session_id, sizes = await service.open_session(NewSession()), []
            for packet in self.workload.packets(30, 150):
                await service.step(session_id, packet)
                stored = await service.store.load(session_id)
                sizes.append(len(stored.state) if stored else 0)
        return max(sizes)

    def _trial(self, stack: Stack, sessions: int, seconds: float = 0, hertz: int = 6, slowdown: float = 1) -> Trial:
        return asyncio.run(trial(stack, self.workload, sessions, seconds or self._seconds, hertz, slowdown))

    def _bare_ms(self) -> float:
        return bare_cost(self.workload.jpegs, 300).cpu_ms

    @contextmanager
    def _stack(self, name: str) -> Iterator[Stack]:
        typer.echo(f"Starting {name}", err=True)
        with tempfile.TemporaryDirectory() as folder, started(name, Path(folder), self._cores) as stack:
            yield stack


typer.run(main)
