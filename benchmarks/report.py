"""The results as JSON, as Markdown tables and as a plot."""

import platform
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from statistics import fmean, median

from joblib import cpu_count
from matplotlib.figure import Figure
from pydantic_core import to_json

from benchmarks.bare import Cost
from benchmarks.clips import Analysis
from benchmarks.features import Feature, Timing
from benchmarks.load import P99_LIMIT_MS, Trial
from benchmarks.stacks import EARLIER

_MIN_ROUNDS = 5  # equal stacks would agree on a winner in this many once in 16 runs
_TITLES = {
    "grpc": "Sonoguide, gRPC",
    "rest": "Sonoguide, REST",
    "triton": "Sonoguide, Redis and Triton",
    f"{EARLIER}-grpc": f"{EARLIER}, gRPC",
    f"{EARLIER}-mlserver": f"MLServer on {EARLIER}'s step",
    "mlserver": "MLServer, workers",
    "mlserver-alone": "MLServer, one process",
    "litserve": "LitServe",
    "papers": "The papers' networks",
}


@dataclass(frozen=True)
class Row:
    ready_seconds: float
    alone: Trial
    rounds: list[Trial]  # at the high load that every stack is given
    search: list[Trial]

    @property
    def trials(self) -> list[Trial]:
        return sorted([self.alone, *self.rounds, *self.search], key=lambda trial: (trial.sessions, trial.p99_ms))

    @property
    def typical(self) -> Trial:
        """The median round."""
        return sorted(self.rounds or [self.alone], key=lambda trial: trial.cpu_ms)[len(self.rounds) // 2]

    @property
    def full(self) -> Trial | None:
        return max((trial for trial in self.trials if trial.held), key=lambda trial: trial.sessions, default=None)


@dataclass(frozen=True)
class Extras:
    at_6_hz: Sequence[Trial]
    at_30_hz: Sequence[Trial]
    opened: Sequence[Trial]
    analyses: Sequence[Analysis]
    beside_a_clip: Trial
    state_bytes: int


@dataclass(frozen=True)
class Results:
    machine: str
    bare: Cost
    bare_paced: Cost
    rows: dict[str, Row]
    extras: Extras | None
    features: Sequence[Feature] = ()


def machine() -> str:
    (processor, *_) = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    return (
        f"{cpu_count()} cores of {processor}, Python {platform.python_version()}, ONNX Runtime {version('onnxruntime')}"
    )


def write(results: Results, folder: Path) -> str:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "results.json").write_bytes(to_json(results, indent=1))
    parts = [results.machine, _stacks(results), *([_extras(results.extras)] if results.extras else [])]
    parts += [_features(results.features)] if results.features else []
    (folder / "results.md").write_text(text := "\n\n".join(parts) + "\n", "utf-8")
    _plot(results.rows).savefig(folder / "performance.png", dpi=110)
    return text


def _stacks(results: Results) -> str:
    ours = results.rows["grpc"].rounds if "grpc" in results.rows else []
    sessions = max((row.typical.sessions for row in results.rows.values()), default=0)
    head = ["Stack", f"CPU ms a step at {sessions} sessions", "Times the bare cost", "Times Sonoguide's gRPC"]
    lines = [
        [f"Bare cost, {pace}", f"{bare.cpu_ms:.2f}", "", "", "", f"{bare.p50_ms:.1f}, {bare.p99_ms:.1f}", "", ""]
        for pace, bare in (("back to back", results.bare), ("at 6 Hz", results.bare_paced))
    ]
    lines += [
        [
            _TITLES[name],
            _with_range([trial.cpu_ms for trial in row.rounds or [row.alone]]),
            f"{median(trial.times_bare for trial in row.rounds or [row.alone]):.2f}",
            "" if row.rounds is ours else compared(row.rounds, ours),
            str(row.full.sessions if row.full else 0),
            f"{row.alone.p50_ms:.1f}, {row.alone.p99_ms:.1f}",
            f"{row.typical.memory_mb:.0f}",
            f"{row.ready_seconds:.1f}",
        ]
        for name, row in results.rows.items()
    ]
    return _table([*head, "Sessions held", "One session: p50, p99 in ms", "MB", "Ready in s"], lines)


def compared(theirs: Sequence[Trial], ours: Sequence[Trial]) -> str:
    """Compares the CPU time round by round. It names a winner only if every round has the same one."""
    ratios = [their.cpu_ms / our.cpu_ms for their, our in zip(theirs, ours, strict=False)]
    if len(ratios) < _MIN_ROUNDS:
        return _with_range(ratios) if ratios else ""
    return f"{_with_range(ratios)}: {'we lead' if min(ratios) > 1 else 'we lose' if max(ratios) < 1 else 'level'}"


def _with_range(values: Sequence[float]) -> str:
    return f"{median(values):.2f}" + (f" ({min(values):.2f} to {max(values):.2f})" if len(values) > 1 else "")


def _extras(extras: Extras) -> str:
    slow, fast = (fmean(trial.cpu_ms for trial in trials) for trials in (extras.at_6_hz, extras.at_30_hz))
    live = extras.beside_a_clip
    lines = [
        ("A 30 Hz sender against a 6 Hz one", f"{fast:.1f} against {slow:.1f} CPU ms a step: {fast / slow:.2f}×"),
        *(
            (f"{trial.sessions:,} open sessions", f"{trial.cpu_ms:.1f} CPU ms a step, {trial.memory_mb:.0f} MB")
            for trial in extras.opened
        ),
        *(
            (
                f"A {clip.minutes:.0f}-minute 720p clip",
                f"{clip.times_real_time:.1f}× real time, {clip.cpu_ms:.1f} CPU ms a step, {clip.memory_mb:.0f} MB",
            )
            for clip in extras.analyses
        ),
        (f"{live.sessions} live sessions beside the long clip", f"p99 {live.p99_ms:.0f} ms, {live.lost} packets lost"),
        ("A session's stored state", f"{extras.state_bytes / 1000:.1f} kB"),
    ]
    return _table(["Sonoguide, embedded", "Result"], lines)


def _features(features: Sequence[Feature]) -> str:
    def cell(timing: Timing | None) -> str:
        return ", ".join(f"{ms:,.{int(ms < 100)}f}" for ms in timing) if timing else ""

    lines = [
        (name, cell(earlier), cell(now), f"{now.cpu_ms / earlier.cpu_ms:.2f}" if earlier else "")
        for name, earlier, now in features
    ]
    return _table(["Feature", f"{EARLIER}: CPU, wall ms", "Now: CPU, wall ms", "Share of its CPU time"], lines)


def _table(head: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (head, ["---"] * len(head), *lines))


def _plot(rows: dict[str, Row]) -> Figure:
    figure = Figure((10, 4.2), layout="constrained")
    costs, tails = figure.subplots(1, 2, width_ratios=(2, 3))
    for name, row in ((name, row) for name, row in rows.items() if row.rounds):
        marker = "o" if _TITLES[name].startswith("Sonoguide") else "x"
        (dots,) = tails.plot([t.sessions for t in row.trials], [t.p99_ms for t in row.trials], marker, markersize=5)
        costs.barh(_TITLES[name], row.typical.cpu_ms, color=dots.get_color())
        costs.plot([trial.cpu_ms for trial in row.rounds], [_TITLES[name]] * len(row.rounds), "k|")
    costs.set(xlabel="CPU ms a step at high load; a mark for each round")
    costs.invert_yaxis()
    tails.axhline(P99_LIMIT_MS, color="grey", linewidth=1)
    tails.set(xlabel="Live sessions at 6 Hz; a mark for each trial", ylabel="p99 in ms", yscale="log")
    tails.yaxis.set_major_formatter("{x:,.0f}")
    for axes in (costs, tails):
        axes.spines[["top", "right"]].set_visible(False)
    return figure
