"""`sonoguide train`, which hands its arguments to the trainer."""

from importlib.util import find_spec

import typer

from sonoguide.errors import InvalidInput

app = typer.Typer(add_completion=False)


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True}, add_help_option=False)
def train(context: typer.Context) -> None:
    """Passes every argument on to the trainer's own command line."""
    if not all(map(find_spec, ("torch", "timm", "accelerate"))):
        raise InvalidInput("missing_extra", "Training needs the `train` extra: pip install '.[train]' in a checkout.")
    from sonoguide_trainer.cli import app as trainer

    trainer(context.args, prog_name="sonoguide train")
