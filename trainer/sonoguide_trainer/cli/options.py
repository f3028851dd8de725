"""The options and the set-up that the trainer's commands share."""

from pathlib import Path
from typing import Annotated

import torch
import typer
from accelerate import Accelerator
from rich.console import Console

from sonoguide_trainer.models.runner import Runner

DATA_HELP = "Holds fetal-planes, head-landmarks, hc18 and the recipe's volumes."
Work = Annotated[Path, typer.Option(metavar="DIR", help="Checkpoints and cached features. A rerun resumes from here.")]
Data = Annotated[Path, typer.Option(exists=True, file_okay=False, metavar="DIR", help=DATA_HELP)]
Config = Annotated[
    Path | None, typer.Option(exists=True, dir_okay=False, metavar="FILE", help="TOML that overrides the recipe.")
]
Repository = Annotated[
    Path | None, typer.Option(envvar="SONOGUIDE_MODEL_REPOSITORY", metavar="DIR", help="By default, the shipped one.")
]
Output = Annotated[Path | None, typer.Option(file_okay=False, metavar="DIR", help="The repository to publish to.")]
ReleaseName = Annotated[
    str | None,
    typer.Option("--release", metavar="NAME", help="As `sonoguide models` lists it; by default, the current one."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, not Markdown.")]


def repository_to_write(output: Path | None, model_repository: Path | None) -> Path:
    """Returns the repository to publish to, which must not be the shipped one by default."""
    if (chosen := output or model_repository) is None:
        raise typer.BadParameter("Give --output: the shipped repository is not to be written to.")
    return chosen


def make_runner(folder: Path, seed: int, workers: int = 0) -> Runner:
    """Returns a runner on the best device at hand, which prints its progress on standard error."""
    torch.set_flush_denormal(True)
    # Without `cpu`, Accelerate would run each of several CPU processes as if it were alone.
    accelerator = Accelerator(cpu=not torch.accelerator.is_available())
    console = Console(stderr=True, quiet=not accelerator.is_main_process, highlight=False)
    return Runner(folder, seed, accelerator, console, workers)
