"""The results as JSON, as Markdown tables and as a plot."""

import platform
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from statistics import fmean

from joblib import cpu_count
from matplotlib.figure import Figure
from pydantic_core import to_json

from benchmarks.bare import Cost
from benchmarks.clips import Analysis
from benchmarks.features import Feature, Timing
from benchmarks.load import P99_LIMIT_MS, Trial
from benchmarks.stacks import EARLIER

_TITLES = {
    "grpc": "Sonoguide, gRPC",
    "rest": "Sonoguide, REST",
    "triton": "Sonoguide, Redis and Triton",
    f"{EARLIER}-grpc": f"{EARLIER}, gRPC",
    f"{EARLIER}-rest": f"{EARLIER}, REST",
    "mlserver": "MLServer, workers",
    "mlserver-alone": "MLServer, one process",
    "litserve": "LitServe",
    "papers": "The papers' networks",
}


@dataclass(frozen=True)
class Row:
    ready_seconds: float
    alone: Trial
    light: list[Trial]
    search: list[Trial]

    @property
    def trials(self) -> list[Trial]:
        return sorted([self.alone, *self.light, *self.search], key=lambda trial: (trial.sessions, trial.p99_ms))

    @property
    def shared(self) -> Trial:
        """The median trial at the load that all stacks are given."""
        return sorted(self.light or [self.alone], key=lambda trial: trial.times_bare)[len(self.light) // 2]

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
    def cost(trial: Trial | None) -> str:
        return f"{trial.cpu_ms:.2f} ({trial.times_bare:.2f}×)" if trial else ""

    head = ["Stack", "Sessions held", "One session: p50, p99 in ms", "CPU ms a step, shared load", "At the most held"]
    lines = [
        [f"Bare cost, {pace}", "", f"{bare.p50_ms:.1f}, {bare.p99_ms:.1f}", f"{bare.cpu_ms:.2f}", "", "", ""]
        for pace, bare in (("back to back", results.bare), ("at 6 Hz", results.bare_paced))
    ]
    lines += [
        [
            _TITLES[name],
            str(row.full.sessions if row.full else 0),
            f"{row.alone.p50_ms:.1f}, {row.alone.p99_ms:.1f}",
            cost(row.shared),
            cost(row.full),
            f"{(row.full or row.alone).memory_mb:.0f}",
            f"{row.ready_seconds:.1f}",
        ]
        for name, row in results.rows.items()
    ]
    return _table([*head, "MB", "Ready in s"], lines)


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
    for name, row in ((name, row) for name, row in rows.items() if row.light):
        marker = "o" if _TITLES[name].startswith("Sonoguide") else "x"
        (dots,) = tails.plot([t.sessions for t in row.trials], [t.p99_ms for t in row.trials], marker, markersize=5)
        bar = costs.barh(_TITLES[name], row.shared.times_bare, color=dots.get_color())
        costs.bar_label(bar, fmt="%.2f×", padding=-38, color="white")
    costs.axvline(1, color="grey", linewidth=1)
    costs.set(xlabel="CPU time a step, over the bare cost")
    costs.invert_yaxis()
    tails.axhline(P99_LIMIT_MS, color="grey", linewidth=1)
    tails.set(xlabel="Live sessions at 6 Hz; a mark for each trial", ylabel="p99 in ms", yscale="log")
    tails.yaxis.set_major_formatter("{x:,.0f}")
    for axes in (costs, tails):
        axes.spines[["top", "right"]].set_visible(False)
    return figure
