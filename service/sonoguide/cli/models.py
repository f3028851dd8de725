"""`sonoguide models`: lists releases and switches between them. A running server follows within seconds."""

import re
from datetime import UTC
from pathlib import Path
from typing import Annotated

import typer

from sonoguide.cli.options import Repository
from sonoguide.engines import Device
from sonoguide.releases import repository, seeding
from sonoguide.releases.manifest import Manifest
from sonoguide.releases.repository import shipped_repository
from sonoguide.step.trial import try_release

_HEADLINES = {  # the scores on real images that each column shows the lowest of
    "accuracy": r"All \w+ planes, accuracy$",
    "added planes": ".*, accuracy on held-out patients",
    "HC error, mm": "Head circumference, mean error in mm$",
    "skill, ρ": "Skill against Dice on clean stills",
}

app = typer.Typer(add_completion=False)


@app.callback(invoke_without_command=True)
def models(context: typer.Context, model_repository: Repository = None) -> None:
    """Remembers the repository for the subcommand. With no subcommand, lists the releases."""
    context.obj = model_repository or shipped_repository()
    if context.invoked_subcommand is None:
        list_releases(context)


@app.command("list")
def list_releases(context: typer.Context, model_repository: Repository = None) -> None:
    """List the releases. The current one comes first, with a star. A dash is a score that was not measured."""
    rows = [["release", "made from", "published, UTC", *_HEADLINES, "planes"]]
    for manifest in repository.list_releases(model_repository or context.obj):
        published = f"{manifest.published.astimezone(UTC):%Y-%m-%d %H:%M}" if manifest.published else "–"
        scores = (_lowest_score(manifest, pattern) for pattern in _HEADLINES.values())
        rows.append([manifest.release, manifest.parent or "–", published, *scores, ", ".join(manifest.labels)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for index, row in enumerate(rows):
        typer.echo(f"{'*' if index == 1 else ' '} {'  '.join(map(str.ljust, row, widths)).rstrip()}")


@app.command()
def promote(
    context: typer.Context,
    release: Annotated[str, typer.Argument(help="As `sonoguide models` lists it.")],
    model_repository: Repository = None,
) -> None:
    """Make a release the current one."""
    _promote(model_repository or context.obj, release)


@app.command()
def rollback(context: typer.Context, model_repository: Repository = None) -> None:
    """Go back to the release that the current one was made from."""
    folder = model_repository or context.obj
    _promote(folder, repository.parent_release(folder))


@app.command()
def prune(context: typer.Context, model_repository: Repository = None) -> None:
    """Have Triton load only the current release. Run it once every server is on that one. No file is lost."""
    folder = model_repository or context.obj
    manifest = repository.read_manifest(folder)
    repository.keep_loaded(folder, [manifest])
    typer.echo(f"Triton keeps release {manifest.release} loaded.")


@app.command()
def device(
    context: typer.Context,
    name: Annotated[Device, typer.Argument(help="Where Triton runs the models.")],
    model_repository: Repository = None,
) -> None:
    """Have Triton load the graphs that suit a device: floats on a GPU, or 8 bits on a CPU. Later releases follow."""
    repository.serve_floats(model_repository or context.obj, floats=name != "cpu")
    typer.echo(f"Triton loads the graphs for {name}.")


@app.command()
def seed(folder: Annotated[Path, typer.Argument(help="It need not exist.", file_okay=False)]) -> None:
    """Start a repository with the shipped release, or repair a partial copy of it. Other releases and tuning stay."""
    typer.echo(f"Release {seeding.seed(shipped_repository(), folder).release} is current.")


def _lowest_score(manifest: Manifest, pattern: str) -> str:
    values = [score.value for score in manifest.scores if score.data == "real" and re.match(pattern, score.name)]
    return f"{min(values):.3f}" if values else "–"


def _promote(folder: Path, release: str) -> None:
    from sonoguide.engines.onnx import OnnxEngine  # listing needs no runtime

    manifest = repository.read_release(folder, release)
    try_release(manifest, OnnxEngine(repository.read_graphs(folder, manifest)))
    typer.echo(f"Release {repository.promote(folder, release).release} is current.")
