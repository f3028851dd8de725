"""The list of commands."""

from importlib import metadata
from importlib.util import find_spec
from typing import Annotated

import typer

from sonoguide.cli import analyze, exam, igtl, models, scanner, serve
from sonoguide.errors import InvalidInput

app = typer.Typer(
    help="Guidance for fetal ultrasound. Research software, not a medical device.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (serve.serve, exam.exam, analyze.analyze, scanner.demo, scanner.replay, scanner.mounting, igtl.igtl):
    app.command()(command)
app.add_typer(models.app, name="models")


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"sonoguide {metadata.version('sonoguide')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True}, add_help_option=False)
def train(context: typer.Context) -> None:
    """Train, extend or evaluate a release. Needs the `train` extra."""
    if not all(map(find_spec, ("torch", "timm", "accelerate"))):
        raise InvalidInput("missing_extra", "Training needs the `train` extra: pip install '.[train]' in a checkout.")
    from sonoguide_trainer.cli import app as trainer

    trainer(context.args, prog_name="sonoguide train")
