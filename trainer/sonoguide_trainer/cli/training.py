"""The commands that prepare data and train from the start: `train` itself, `prepare` and `screen`."""

from pathlib import Path
from typing import Annotated

import typer

from sonoguide.errors import InvalidInput
from sonoguide_trainer.cli.options import (
    DATA_HELP,
    Config,
    Data,
    Output,
    Work,
    make_runner,
)
from sonoguide_trainer.evaluation.scores import Report
from sonoguide_trainer.recipe import load_recipe
from sonoguide_trainer.release.files import Release
from sonoguide_trainer.sampling.corpus import Corpus
from sonoguide_trainer.screens.workflow import train_screen_model
from sonoguide_trainer.workflows.prepare import prepare_data
from sonoguide_trainer.workflows.train import added_planes, train_release


def train(
    context: typer.Context,
    data: Annotated[Path | None, typer.Option(exists=True, file_okay=False, metavar="DIR", help=DATA_HELP)] = None,
    output: Output = None,
    config: Config = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Overrides the recipe's seed.")] = None,
    hold_out: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A volume or plane to keep out of training. Repeatable.")
    ] = None,
    fine_tune: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="A repository whose GuideNet to train on, keeping its other models."),
    ] = None,
    encoder_from: Annotated[
        Path | None,
        typer.Option(exists=True, metavar="PATH", help="A repository or a checkpoint that the encoder starts from."),
    ] = None,
    segmenter_from: Annotated[
        Path | None,
        typer.Option(exists=True, metavar="PATH", help="A repository or a checkpoint that the segmenter starts from."),
    ] = None,
    promote: Annotated[
        bool | None, typer.Option(help="Make it the current release. It must be said if that would drop added planes.")
    ] = None,
    work: Work = Path("work"),
    workers: Annotated[int, typer.Option(min=0, help="Processes that draw batches. Use several with a GPU.")] = 0,
) -> None:
    """Train every model and publish them as one release."""
    if context.invoked_subcommand is not None:
        return
    if data is None or output is None:
        raise typer.BadParameter("Training needs --data and --output.")
    if fine_tune and (encoder_from or segmenter_from):
        raise typer.BadParameter("--fine-tune keeps the encoder and the segmenter, so they cannot start from others.")
    base = Release.read(fine_tune) if fine_tune else None
    overrides = {name: value for name, value in (("seed", seed), ("hold_out", hold_out)) if value is not None}
    recipe = load_recipe(config, base.recipe if base else None, **overrides)
    if promote is None and base is None and (added := added_planes(output)):
        raise InvalidInput(
            "added_planes",
            f"A full training cannot keep the planes that were added: {', '.join(added)}. Train with --no-promote, "
            "then add them to the result with `add-planes --release`. Or drop them with --promote.",
        )
    runner = make_runner(work, recipe.seed, workers)
    manifest = train_release(
        runner,
        Corpus(data, recipe, base.manifest if base else None),
        output,
        base,
        promote=promote is not False,
        encoder_from=_earlier_weights(encoder_from),
        segmenter_from=_earlier_weights(segmenter_from),
    )
    if manifest:
        typer.echo(f"{Report(scores=list(manifest.scores)).markdown()}\n\nPublished release {manifest.release}.")
    runner.accelerator.end_training()


def _earlier_weights(path: Path | None) -> Release | Path | None:
    return Release.read(path) if path and path.is_dir() else path


def prepare(
    downloads: Annotated[Path, typer.Argument(exists=True, file_okay=False, help="Holds the publishers' archives.")],
    data: Annotated[Path, typer.Argument(file_okay=False, help="The data folder to make, or to add to.")],
    subset: Annotated[bool, typer.Option(help="Take only the images that the recipe was developed on.")] = False,
) -> None:
    """Turn the publishers' own archives into a data folder."""
    prepare_data(downloads, data, typer.echo, subset=subset)


def screen(
    data: Data,
    output: Annotated[Path, typer.Option(dir_okay=False, metavar="FILE", help="The ONNX file to write.")],
    work: Work = Path("work"),
) -> None:
    """Train the model that finds echoes and text on a screen. It ships in the package, as imaging/screen.onnx."""
    runner = make_runner(work, 0)
    report = train_screen_model(runner, data, output)
    if runner.accelerator.is_main_process:
        typer.echo(report.markdown())
