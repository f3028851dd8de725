"""`sonoguide train` and `sonoguide train evaluate`."""

from pathlib import Path
from typing import Annotated

import cv2
import torch
import typer
from accelerate import Accelerator
from rich.console import Console

from sonoguide.release import shipped_repository
from sonoguide_trainer.corpus import Corpus
from sonoguide_trainer.evaluation.report import Report, guidance_report, headline_scores
from sonoguide_trainer.evaluation.served import Served
from sonoguide_trainer.fitting import Workshop
from sonoguide_trainer.recipe import load_recipe
from sonoguide_trainer.releases import Release, train_release
from sonoguide_trainer.stages.features import Features

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, no_args_is_help=True)

_DATA_HELP = "Holds fetal-planes, head-landmarks, hc18 and the recipe's volumes."
Work = Annotated[Path, typer.Option(metavar="DIR", help="Checkpoints and cached features. A rerun resumes from here.")]


@app.callback(invoke_without_command=True)
def train(
    context: typer.Context,
    data: Annotated[Path | None, typer.Option(exists=True, file_okay=False, metavar="DIR", help=_DATA_HELP)] = None,
    output: Annotated[
        Path | None, typer.Option(file_okay=False, metavar="DIR", help="The repository to publish to.")
    ] = None,
    config: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, metavar="FILE", help="TOML that overrides the recipe.")
    ] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Overrides the recipe's seed.")] = None,
    hold_out: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A volume or plane to keep out of training. Repeatable.")
    ] = None,
    fine_tune: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="A repository whose GuideNet to train on, keeping its other models."),
    ] = None,
    work: Work = Path("work"),
    workers: Annotated[int, typer.Option(min=0, help="Processes that draw batches. Use several with a GPU.")] = 0,
) -> None:
    """Train every model and publish them as one release."""
    if context.invoked_subcommand is not None:
        return
    if data is None or output is None:
        raise typer.BadParameter("Training needs --data and --output.")
    base = Release.read(fine_tune) if fine_tune else None
    overrides = {name: value for name, value in (("seed", seed), ("hold_out", hold_out)) if value is not None}
    recipe = load_recipe(config, base.recipe if base else None, **overrides)
    workshop = _workshop(work, recipe.seed, workers)
    if manifest := train_release(workshop, Corpus(data, recipe), output, base):
        typer.echo(f"{Report(scores=list(manifest.scores)).markdown()}\n\nPublished release {manifest.release}.")
    workshop.accelerator.end_training()


@app.command()
def evaluate(
    data: Annotated[Path, typer.Option(exists=True, file_okay=False, metavar="DIR", help=_DATA_HELP)],
    model_repository: Annotated[Path | None, typer.Option(metavar="DIR", help="By default, the shipped one.")] = None,
    ablations: Annotated[bool, typer.Option(help="Also train and compare the paper's variants of GuideNet.")] = True,
    headlines: Annotated[bool, typer.Option(help="Also measure the manifest's scores again.")] = True,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not Markdown.")] = False,
    work: Work = Path("work"),
) -> None:
    """Measure a release on the test patients and on the volumes that it held out."""
    release = Release.read(model_repository or shipped_repository())
    workshop, corpus = _workshop(work, release.recipe.seed), Corpus(data, release.recipe)
    report = guidance_report(Features(workshop, corpus, release.graphs["encoder"]), release.guide, ablations=ablations)
    if workshop.accelerator.is_main_process:
        if headlines:
            report.scores[:0] = headline_scores(Served(release.manifest, release.graphs), corpus)
        typer.echo(report.model_dump_json() if as_json else report.markdown())
    workshop.accelerator.end_training()


def _workshop(folder: Path, seed: int, workers: int = 0) -> Workshop:
    cv2.setNumThreads(0)  # its images are small, and its threads would fight torch's
    torch.set_flush_denormal(True)
    # Without `cpu`, Accelerate would run each of several CPU processes as if it were alone.
    accelerator = Accelerator(cpu=not torch.accelerator.is_available())
    console = Console(stderr=True, quiet=not accelerator.is_main_process, highlight=False)
    return Workshop(folder, seed, accelerator, console, workers)
