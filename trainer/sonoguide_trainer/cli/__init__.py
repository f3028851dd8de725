"""The command line of `sonoguide train` and its subcommands."""

import typer

from sonoguide_trainer.cli import adapting, scoring, training

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, no_args_is_help=True)
app.callback(invoke_without_command=True)(training.train)
app.command()(training.prepare)
app.command()(scoring.evaluate)
app.command()(scoring.rescore)
app.command("add-planes")(adapting.add_planes_command)
app.command("adapt-skill")(adapting.adapt_skill_command)
app.command()(scoring.compare)
app.command()(training.screen)
