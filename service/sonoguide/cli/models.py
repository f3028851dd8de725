"""`sonoguide models`. A server that reads the same repository follows within seconds."""

from pathlib import Path
from typing import Annotated

import typer

from sonoguide.cli.options import Repository
from sonoguide.inference.trial import try_release
from sonoguide.releases import repository
from sonoguide.releases.repository import shipped_repository

app = typer.Typer(help="List, promote and roll back a repository's releases.")


@app.callback(invoke_without_command=True)
def models(context: typer.Context, model_repository: Repository = None) -> None:
    context.obj = model_repository or shipped_repository()
    if context.invoked_subcommand is None:
        list_releases(context)


@app.command("list")
def list_releases(context: typer.Context, model_repository: Repository = None) -> None:
    """The current release comes first, marked with a star."""
    typer.echo(f"  {'release':<14}{'made from':<14}planes")
    for index, manifest in enumerate(repository.list_releases(model_repository or context.obj)):
        typer.echo(
            f"{' ' if index else '*'} {manifest.release:<14}{manifest.parent or '–':<14}{', '.join(manifest.labels)}"
        )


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


def _promote(folder: Path, release: str) -> None:
    from sonoguide.engines.onnx import OnnxEngine  # listing needs no runtime

    manifest = repository.read_release(folder, release)
    try_release(manifest, OnnxEngine(repository.read_graphs(folder, manifest)))
    typer.echo(f"Release {repository.promote(folder, release).release} is current.")
