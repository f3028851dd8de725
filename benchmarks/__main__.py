"""Runs the measurements one after another, on the same cores, and writes the report."""

import asyncio
import math
import os
import tempfile
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path
from selectors import SelectSelector
from typing import Annotated

import typer

from benchmarks import clips, features, report
from benchmarks.bare import bare_cost
from benchmarks.load import Trial, trial
from benchmarks.report import Extras, Results, Row
from benchmarks.stacks import STACKS, Stack, on_cores, started
from benchmarks.workload import Workload
from sonoguide.messages import NewSession
from sonoguide.server.settings import Settings
from sonoguide.server.wiring import open_service
from sonoguide.timing import STEPS_PER_SECOND

_SESSIONS_PER_CORE = 10  # a light load, for the extras
_HIGH_LOAD_TIMES_BARE = 2.8  # the high load fills the cores of a stack whose step costs this many bare ones
_PARTS = (*STACKS, "extras", "features")
_SETTLE_SECONDS = 4  # a server starts its job process after it is ready
_SEARCH_TRIALS = 6
_FIRST_STRIDE = 0.2  # as a share of the load


def main(
    data: Annotated[Path, typer.Option(envvar="SONOGUIDE_TEST_DATA", exists=True, help="A data folder.")],
    output: Annotated[Path, typer.Option(help="For the figures, tables and plot.")] = Path("build/benchmark"),
    seconds: Annotated[float, typer.Option(min=1, help="Of each trial.")] = 8,
    rounds: Annotated[int, typer.Option(min=1, help="At the high load.")] = 5,
    only: Annotated[list[str] | None, typer.Option(help=f"Repeatable: {', '.join(_PARTS)}.")] = None,
) -> None:
    if set(parts := only or _PARTS) - set(_PARTS):
        raise typer.BadParameter("--only names no part of the benchmark.")
    bench = _Bench(Workload(data), seconds)
    bare = bare_cost(bench.workload.jpegs, 1000)
    results = Results(
        machine=report.machine(),
        bare=bare,
        bare_paced=bare_cost(bench.workload.jpegs, round(seconds * STEPS_PER_SECOND), 1 / STEPS_PER_SECOND),
        rows=bench.rows([name for name in STACKS if name in parts], rounds, bare.cpu_ms),
        extras=bench.extras() if "extras" in parts else None,
        features=list(features.measure(data, bench.workload)) if "features" in parts else [],
    )
    typer.echo(report.write(results, output))


class _Bench:
    def __init__(self, workload: Workload, seconds: float) -> None:
        self.workload = workload
        self._seconds = seconds
        # Where stacks race, the load generator has a core of its own, so that its cost is in no stack's way.
        first, *others = sorted(os.sched_getaffinity(0))
        self._generator_cores = [first]
        self._stack_cores = others or [first]
        self._cores = len(self._stack_cores)
        self._light = _SESSIONS_PER_CORE * self._cores

    def rows(self, names: Collection[str], rounds: int, bare_ms: float) -> dict[str, Row]:
        """The stacks take turns, so that a slow minute on a shared machine falls on them all."""
        with ExitStack() as running:
            stacks = {}
            pauses = {name: ExitStack() for name in names}
            for name in names:
                with on_cores(self._stack_cores):
                    stacks[name] = running.enter_context(self._stack(name))
                time.sleep(_SETTLE_SECONDS)
                running.enter_context(pauses[name]).enter_context(stacks[name].paused())

            def turn(name: str, sessions: int, slowdown: float = 1) -> Trial:
                pauses[name].close()
                with on_cores(self._generator_cores):
                    found = self._trial(stacks[name], sessions, slowdown=slowdown)
                pauses[name].enter_context(stacks[name].paused())
                typer.echo(f"{name}: {found}", err=True)
                return found

            # The papers' networks cannot keep up with one scanner, so it waits for them.
            alone = {name: turn(name, 1, slowdown=4 if name == "papers" else 1) for name in names}
            rows = {name: Row(stacks[name].ready_seconds, alone[name], [], []) for name in names}
            racing = [name for name in names if name != "papers"]
            high = self._sessions_that_fill(_HIGH_LOAD_TIMES_BARE * bare_ms)
            for number in range(rounds):
                for name in racing[:: (-1) ** number]:  # so that no stack always follows another
                    rows[name].rounds.append(turn(name, high))
            for name in racing * _SEARCH_TRIALS:
                rows[name].search.append(turn(name, self._next_load(rows[name])))
        return rows

    def _sessions_that_fill(self, cpu_ms: float) -> int:
        return max(round(1000 * self._cores / STEPS_PER_SECOND / cpu_ms), 1)

    def _next_load(self, row: Row) -> int:
        """A staircase: up after a load that held, and down after one that did not. Each turn halves the stride."""
        if not row.search:
            return self._sessions_that_fill(row.typical.cpu_ms)
        last = row.search[-1]
        stride = _FIRST_STRIDE / 2 ** sum(before.held != after.held for before, after in pairwise(row.search))
        return max(last.sessions + math.ceil(stride * last.sessions) * (1 if last.held else -1), 1)

    def extras(self) -> Extras:
        few = self._light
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
            session_id = await service.open_session(NewSession())
            sizes = []
            for packet in self.workload.packets(30, 150):
                await service.step(session_id, packet)
                stored = await service.store.load(session_id)
                sizes.append(len(bytes(stored.state)) if stored else 0)
        return max(sizes)

    def _trial(self, stack: Stack, sessions: int, seconds: float = 0, hertz: int = 6, slowdown: float = 1) -> Trial:
        # The default loop rounds its timers up to a millisecond, which would send every packet late.
        with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(SelectSelector())) as runner:
            return runner.run(trial(stack, self.workload, sessions, seconds or self._seconds, hertz, slowdown))

    @contextmanager
    def _stack(self, name: str) -> Iterator[Stack]:
        typer.echo(f"Starting {name}", err=True)
        with tempfile.TemporaryDirectory() as folder, started(name, Path(folder), self._cores) as stack:
            yield stack


typer.run(main)
