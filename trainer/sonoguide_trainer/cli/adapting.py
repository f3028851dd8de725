"""The commands that adapt a release to a site's own data: `add-planes` and `adapt-skill`."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from sonoguide.errors import InvalidInput
from sonoguide.releases.repository import shipped_repository
from sonoguide_trainer.cli.options import (
    Config,
    Output,
    ReleaseName,
    Repository,
    Work,
    make_runner,
    repository_to_write,
)
from sonoguide_trainer.datasets.new_planes import read_new_planes
from sonoguide_trainer.evaluation.scores import Report
from sonoguide_trainer.models.planes.clusters import Method
from sonoguide_trainer.recipe import load_recipe
from sonoguide_trainer.release.files import Release
from sonoguide_trainer.workflows import adapt_skill, add_planes


def add_planes_command(
    folder: Annotated[
        Path, typer.Argument(exists=True, file_okay=False, help="Holds a folder of images for each new plane.")
    ],
    model_repository: Repository = None,
    name: ReleaseName = None,
    output: Output = None,
    method: Annotated[Method, typer.Option(help="The closed form, or the paper's distillation.")] = "analytic",
    replace: Annotated[
        list[str] | None, typer.Option(metavar="LABEL", help="A plane that the new ones supersede.")
    ] = None,
    max_forgetting: Annotated[
        float, typer.Option(min=0, help="The accuracy that old planes may lose on average.")
    ] = 0.05,
    min_recognised: Annotated[
        float,
        typer.Option(
            "--min-recognised",
            "--least-recognised",
            min=0,
            max=1,
            help="The share of a new plane's held-out images that must be recognised.",
        ),
    ] = 0.7,
    max_unknown_loss: Annotated[
        float, typer.Option(min=0, help="The share of other views that the new planes may draw in.")
    ] = 0.03,
    checklist: Annotated[bool, typer.Option(help="Have exams ask for the new planes.")] = True,
    promote: Annotated[bool, typer.Option(help="Make the new release the current one.")] = True,
) -> None:
    """Teach a release new planes, with none of its earlier images."""
    output = repository_to_write(output, model_repository)
    base = Release.read(model_repository or shipped_repository(), name)
    known = base.statistics()
    images = read_new_planes(folder, base.image_size)
    if known.strand is None and any(image.gaze_map.any() for plane in images.values() for image in plane):
        typer.echo("The release has no gaze strand, so the gaze files are not used.", err=True)
    planes = add_planes.describe_planes(base, images, np.random.default_rng(base.recipe.seed))
    addition = add_planes.add_planes(known, planes, method, replace or ())
    for label, right in addition.right.items():
        typer.echo(f"{label}: {sum(right)} of {len(right)} held-out images are recognised.")
    losses = ", ".join(f"{label} {lost:.1%}" for label, lost in addition.forgetting.items())
    typer.echo(f"Estimated forgetting: {addition.mean_forgetting:.1%} ({losses}).")
    typer.echo(f"Other views drawn in: about {addition.unknown_loss:.1%}.")
    if addition.forgets_more_than(max_forgetting):
        raise InvalidInput(
            "too_much_forgetting", "Nothing was published. If a new plane supersedes an old one, --replace it."
        )
    if addition.unknown_loss > max_unknown_loss:
        message = "Nothing was published, since other views would get the new label."
        raise InvalidInput("draws_in_unknown", f"{message} Add examples of them in a folder named unknown.")
    lacking = {label: addition.images_needed(label, min_recognised) for label in images if label not in known.labels}
    if wanted := ", ".join(f"about {count} more of {label}" for label, count in lacking.items() if count):
        message = f"Nothing was published, since too few are recognised. Add images of other patients: {wanted}."
        raise InvalidInput("too_few_recognised", message)
    manifest = add_planes.publish_addition(base, addition, planes, output, promote=promote, checklist=checklist)
    typer.echo(f"Published release {manifest.release}.")


def adapt_skill_command(
    site: Annotated[Path, typer.Argument(exists=True, file_okay=False, help="Holds clips.csv and CVAT's exports.")],
    model_repository: Repository = None,
    output: Output = None,
    share: Annotated[
        float, typer.Option(min=0.2, max=0.6, help="Of the patients, to adapt on. The rest are scored.")
    ] = 0.5,
    config: Config = None,
    work: Work = Path("work"),
) -> None:
    """Adapt the landmarks and the skill score to a site's annotated clips or stills, and publish them if better."""
    output = repository_to_write(output, model_repository)
    base = Release.read(model_repository or shipped_repository())
    recipe = load_recipe(config, base.recipe)
    runner = make_runner(work, recipe.seed)
    adapted = adapt_skill.adapt(runner, base, site, share, recipe.skill.bilevel)
    if runner.accelerator.is_main_process:
        typer.echo(Report(comparisons={"The site's other patients": adapted.measures}).markdown())
        if not adapted.is_better:
            raise InvalidInput("no_gain", "Nothing was published, since the adapted models are no better.")
        typer.echo(f"\nPublished release {adapt_skill.publish_adaptation(base, adapted, output).release}.")
    runner.accelerator.end_training()
