"""The training loop that every stage uses, with checkpoints and progress, on any device or number of machines."""

import copy
import math
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import broadcast, gather_object, send_to_device
from numpy.random import Generator
from rich.console import Console
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from sonoguide.stores.files import whole_or_absent
from sonoguide_trainer.batches import Columns, Row, joined, stacked
from sonoguide_trainer.keys import Key
from sonoguide_trainer.models import checkpoints
from sonoguide_trainer.models.work_folder import WorkFolder
from sonoguide_trainer.recipe import Schedule

_CHECKPOINT_SECONDS = 60
_PROGRESS_LINES = 20
_CHUNKS = 4

Batch = TypeVar("Batch")
Item = TypeVar("Item")
Losses = Mapping[str, Tensor]


class Runner:
    """Trains models and fills caches in a work folder. Of its settings, only the seed changes the results."""

    def __init__(self, folder: Path, seed: int, accelerator: Accelerator, console: Console, workers: int = 0) -> None:
        self.folder = folder
        self.seed = seed
        self.accelerator = accelerator
        self.console = console
        self.workers = workers
        self._work = WorkFolder(folder, console)

    def with_seed(self, seed: int) -> Self:
        """Returns a runner for the same work folder, with another seed."""
        other = copy.copy(self)
        other.seed = seed
        return other

    def rng(self, purpose: str, *counters: int) -> Generator:
        """Returns a random generator that depends only on the seed, the `purpose` and the `counters`."""
        return np.random.default_rng([self.seed, zlib.crc32(purpose.encode()), *counters])

    def collect(self, name: str, key: Key, count: int, make: Callable[[Generator], Row]) -> Columns:
        """Returns a cached table of `count` random rows, as `collect_each` does."""
        return self.collect_each(name, key, range(count), lambda _, rng: make(rng))

    def collect_each(
        self, name: str, key: Key, items: Sequence[Item], make: Callable[[Item, Generator], Row]
    ) -> Columns:
        """Returns a table with a row for each item.

        The processes share the work. The table is cached in chunks, so a resumed run keeps the finished ones.
        """
        accelerator = self.accelerator
        count = len(items)
        folder = self._work.path(name, key, f"-{count}")
        chunks = []
        started = time.monotonic()
        for number, indices in enumerate(np.array_split(np.arange(count), min(_CHUNKS, count))):
            path = folder / f"{number}.safetensors"
            if all(gather_object([path.exists()])):
                chunks.append(load_file(path))
                continue
            share = indices[accelerator.process_index :: accelerator.num_processes].tolist()
            rows = dict(gather_object([(index, make(items[index], self.rng(name, index))) for index in share]))
            chunks.append(stacked([rows[index] for index in indices]))
            if accelerator.is_local_main_process:
                with whole_or_absent(path) as draft:
                    save_file(chunks[-1], draft)
            self.console.print(f"{name} {indices[-1] + 1}/{count}, {time.monotonic() - started:.0f} s")
        return joined(chunks)

    def fit(
        self,
        name: str,
        key: Key,
        model: nn.Module,
        schedule: Schedule,
        draw: Callable[[Generator, int], Batch],
        losses: Callable[[Any, Batch], Losses],
        faster: Mapping[nn.Module, float] | None = None,
    ) -> None:
        """Trains `model` in place, from the checkpoint of the same `name` and `key` if there is one.

        A step's batch and dropout depend only on the seed and the step, so a resumed run equals an unbroken one.
        `faster` multiplies the learning rate of parts of the model.
        """
        path = self._work.path(name, key, ".pt")
        model.to(self.accelerator.device)
        ratios = {weight: ratio for part, ratio in (faster or {}).items() for weight in part.parameters()}
        groups: dict[float, list[nn.Parameter]] = defaultdict(list)
        for weight in (weight for weight in model.parameters() if weight.requires_grad):
            groups[ratios.get(weight, 1)].append(weight)
        optimizer = torch.optim.AdamW(
            [{"params": weights} for weights in groups.values()],
            weight_decay=schedule.weight_decay,
            fused=True,
        )
        done = checkpoints.restore(path, model, optimizer) if path.exists() else 0
        if done:
            self.console.print(f"{name}: resumed at step {done} of {schedule.steps}")

        prepared, stepper = self.accelerator.prepare(model, optimizer)
        prepared.train()
        batches = _Batches(self, name, draw, -(-schedule.batch_size // self.accelerator.num_processes))
        steps = range(done, schedule.steps)
        if self.workers and steps:
            batches[done]  # a stage decodes its images at its first batch, and the workers then share them
        loader = DataLoader(batches, batch_size=None, sampler=steps, num_workers=self.workers, collate_fn=_identity)
        progress = _Progress(self.console, name, steps)
        saved_at = time.monotonic()
        for step, batch in zip(steps, loader, strict=True):
            torch.manual_seed(int(self.rng(f"{name} dropout", step, self.accelerator.process_index).integers(2**62)))
            for ratio, group in zip(groups, optimizer.param_groups, strict=True):
                group["lr"] = ratio * schedule.learning_rate * _warm_up_then_cosine(step, schedule.steps)
            terms = losses(prepared, send_to_device(batch, self.accelerator.device))
            stepper.zero_grad()
            self.accelerator.backward(torch.stack(list(terms.values())).sum())
            self.accelerator.clip_grad_norm_(model.parameters(), 5.0)
            stepper.step()
            progress.add(step, terms)
            if step + 1 == schedule.steps or time.monotonic() - saved_at > _CHECKPOINT_SECONDS:
                if self.accelerator.is_local_main_process:
                    checkpoints.save(path, model, optimizer, step + 1)
                saved_at = time.monotonic()
        broadcast(list(model.buffers()))  # otherwise each process would keep its own batch statistics
        self.accelerator.free_memory()
        model.cpu().eval()


@dataclass
class _Batches(Dataset[Batch], Generic[Batch]):
    runner: Runner
    name: str
    draw: Callable[[Generator, int], Batch]
    count: int  # this process's share of a batch

    def __getitem__(self, step: int) -> Batch:
        return self.draw(self.runner.rng(self.name, step, self.runner.accelerator.process_index), self.count)


class _Progress:
    """Prints progress as plain lines, which read as well in a cluster's log as in a terminal."""

    def __init__(self, console: Console, name: str, steps: range) -> None:
        self._console = console
        self._name = name
        self._steps = steps
        self._started = time.monotonic()
        self._recent: list[dict[str, float]] = []

    def add(self, step: int, terms: Losses) -> None:
        self._recent.append({name: term.item() for name, term in terms.items()})
        done = step + 1
        total = self._steps.stop
        if done == total or done % max(total // _PROGRESS_LINES, 10) == 0:
            minutes_left = (time.monotonic() - self._started) / (done - self._steps.start) * (total - done) / 60
            means = "  ".join(f"{name} {np.mean([past[name] for past in self._recent]):.3f}" for name in terms)
            self._console.print(f"{self._name} {done}/{total}, {minutes_left:.0f} min left:  {means}", soft_wrap=True)
            self._recent.clear()


def _identity(batch: Batch) -> Batch:
    return batch


def _warm_up_then_cosine(step: int, steps: int) -> float:
    return min(1, (step + 1) / (0.04 * steps)) * (1 + math.cos(math.pi * step / steps)) / 2
