"""The list of commands. Each is imported only when it is run, so that none waits for another's libraries."""

import gc
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

_COMMANDS = {  # each one's module, and what it does
    "serve": ("serve", "Serve REST, gRPC and the page. By default the models and the sessions stay in this process."),
    "exam": (
        "exam",
        "Assess an exam: which planes are good, the measurements, the age and the weight. Needs no server.",
    ),
    "analyze": ("analyze", "Analyse stills and clips. Needs no server."),
    "demo": ("scanner", "Stream a generated scan through gRPC, while a virtual hand follows the cue."),
    "replay": (
        "scanner",
        "Stream a recording to a server at real speed. The API key, if one is needed, is SONOGUIDE_API_KEY.",
    ),
    "mounting": ("scanner", "Estimate how the IMU sits on the probe, and print it as W,X,Y,Z."),
    "igtl": ("igtl", "Guide a scan that PLUS or 3D Slicer sends over OpenIGTLink, until it is interrupted."),
    "models": ("models", "List, promote and roll back a repository's releases."),
    "train": ("train", "Train, extend or evaluate a release. Needs the `train` extra."),
}


class _Commands(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.commands = {name: TyperCommand(name, help=text) for name, (_, text) in _COMMANDS.items()}

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        if args[0] in _COMMANDS:
            gc.disable()  # what is imported stays, and searching it for garbage takes a tenth of a command's start
            self.commands[args[0]] = command_named(args[0])
            gc.freeze()
            gc.enable()
        return super().resolve_command(ctx, args)


def command_named(name: str) -> Any:
    """Imports a command. Its module has a function of the command's name, or an `app` with subcommands."""
    module_name, text = _COMMANDS[name]
    module = import_module(f"sonoguide.cli.{module_name}")
    if (commands := getattr(module, "app", None)) is None:
        commands = typer.Typer(add_completion=False)
        commands.command()(getattr(module, name))
    command = typer.main.get_command(commands)
    command.name = name
    command.help = text
    return command


app = typer.Typer(
    cls=_Commands,
    help="Guidance for fetal ultrasound. Research software, not a medical device.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib import metadata

        typer.echo(f"sonoguide {metadata.version('sonoguide')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass
