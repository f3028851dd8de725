"""The command line of `sonoguide train` and its subcommands."""

from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import torch
import typer
from accelerate import Accelerator
from rich.console import Console
from rich.progress import track

from sonoguide.errors import InvalidInput
from sonoguide.releases.repository import read_graphs, read_release, shipped_repository
from sonoguide.stores.files import quoted
from sonoguide_trainer.comparisons.planes import compare_planes
from sonoguide_trainer.comparisons.skill import compare_skill
from sonoguide_trainer.datasets.labelled_folder import read_labelled_folder
from sonoguide_trainer.datasets.new_planes import read_new_planes
from sonoguide_trainer.datasets.still_sets import FETAL_PLANES, HC18
from sonoguide_trainer.evaluation import own_folder
from sonoguide_trainer.evaluation.novelty import score_novelty
from sonoguide_trainer.evaluation.report import guidance_report, manifest_scores, still_scores
from sonoguide_trainer.evaluation.scores import Report, markdown_table
from sonoguide_trainer.evaluation.served import ServedRelease
from sonoguide_trainer.models.encoder.features import Features
from sonoguide_trainer.models.planes.clusters import Method
from sonoguide_trainer.models.runner import Runner
from sonoguide_trainer.recipe import load_recipe
from sonoguide_trainer.release.files import Release
from sonoguide_trainer.sampling.corpus import Corpus
from sonoguide_trainer.workflows import adapt_skill, add_planes
from sonoguide_trainer.workflows.rescore import store_scores
from sonoguide_trainer.workflows.train import added_planes, train_release

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, no_args_is_help=True)

_DATA_HELP = "Holds fetal-planes, head-landmarks, hc18 and the recipe's volumes."
Work = Annotated[Path, typer.Option(metavar="DIR", help="Checkpoints and cached features. A rerun resumes from here.")]
Data = Annotated[Path, typer.Option(exists=True, file_okay=False, metavar="DIR", help=_DATA_HELP)]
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


@app.callback(invoke_without_command=True)
def train(
    context: typer.Context,
    data: Annotated[Path | None, typer.Option(exists=True, file_okay=False, metavar="DIR", help=_DATA_HELP)] = None,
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
    base = Release.read(fine_tune) if fine_tune else None
    overrides = {name: value for name, value in (("seed", seed), ("hold_out", hold_out)) if value is not None}
    recipe = load_recipe(config, base.recipe if base else None, **overrides)
    if promote is None and base is None and (added := added_planes(output)):
        raise InvalidInput(
            "added_planes",
            f"A full training cannot keep the planes that were added: {', '.join(added)}. Train with --no-promote, "
            "then add them to the result with `add-planes --release`. Or drop them with --promote.",
        )
    runner = _runner(work, recipe.seed, workers)
    if manifest := train_release(runner, Corpus(data, recipe), output, base, promote=promote is not False):
        typer.echo(f"{Report(scores=list(manifest.scores)).markdown()}\n\nPublished release {manifest.release}.")
    runner.accelerator.end_training()


@app.command()
def evaluate(
    data: Annotated[
        Path,
        typer.Option(
            exists=True, file_okay=False, metavar="DIR", help="Your own labelled folder, or the training data."
        ),
    ],
    model_repository: Repository = None,
    name: ReleaseName = None,
    ablations: Annotated[bool, typer.Option(help="Also train and compare the paper's variants of GuideNet.")] = True,
    headlines: Annotated[bool, typer.Option(help="Also measure the manifest's scores again.")] = True,
    as_json: AsJson = False,
    output: Annotated[
        Path | None, typer.Option(file_okay=False, metavar="DIR", help="Where to draw the errors on your own folder.")
    ] = None,
    work: Work = Path("work"),
) -> None:
    """Score a release on your own labelled folder, or on the training data's test patients and held-out volumes."""
    if not any((data / each).is_dir() for each in (FETAL_PLANES, HC18)):
        _evaluate_own_folder(data, model_repository or shipped_repository(), name, output, as_json=as_json)
        return
    if output is not None:
        raise typer.BadParameter("--output is only for your own labelled folder.")
    release = Release.read(model_repository or shipped_repository(), name)
    runner = _runner(work, release.recipe.seed)
    corpus = Corpus(data, release.recipe)
    features = Features(runner, corpus, release.graphs["encoder"], release.layout)
    report = guidance_report(features, release.guide(), ablations=ablations)
    if headlines and release.statistics().logistic is not None:
        report.scores += score_novelty(features)
    if runner.accelerator.is_main_process:
        if headlines:
            report.scores[:0] = manifest_scores(ServedRelease(release.manifest, release.graphs), corpus)
        typer.echo(report.model_dump_json() if as_json else report.markdown())
    runner.accelerator.end_training()


@app.command()
def rescore(
    data: Data,
    model_repository: Annotated[
        Path, typer.Option(metavar="DIR", help="The repository whose current release to score.")
    ],
    scans: Annotated[bool, typer.Option(help="Also run the simulated scans, which take most of the time.")] = True,
) -> None:
    """Measure a release again and store the scores in its manifest. Its name and weights stay."""
    release = Release.read(model_repository)
    measure = manifest_scores if scans else still_scores
    scores = measure(ServedRelease(release.manifest, release.graphs), Corpus(data, release.recipe))
    changed, kept = store_scores(model_repository, scores)
    if changed:
        rows = [(new.name, old.value if old else "–", new.value, new.cases) for old, new in changed]
        typer.echo(markdown_table(("Measure", "Before", "Now", "Cases"), rows) + "\n")
    typer.echo(f"Measured {len(scores)} scores, of which {len(changed)} changed. Kept {kept} others as they were.")


@app.command("add-planes")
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
    promote: Annotated[bool, typer.Option(help="Make the new release the current one.")] = True,
) -> None:
    """Teach a release new planes, with none of its earlier images."""
    output = _output(output, model_repository)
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
    if addition.forgets_more_than(max_forgetting):
        raise InvalidInput(
            "too_much_forgetting", "Nothing was published. If a new plane supersedes an old one, --replace it."
        )
    lacking = {label: addition.images_needed(label, min_recognised) for label in images if label not in known.labels}
    if wanted := ", ".join(f"about {count} more of {label}" for label, count in lacking.items() if count):
        message = f"Nothing was published, since too few are recognised. Add images of other patients: {wanted}."
        raise InvalidInput("too_few_recognised", message)
    typer.echo(
        f"Published release {add_planes.publish_addition(base, addition, planes, output, promote=promote).release}."
    )


@app.command("adapt-skill")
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
    output = _output(output, model_repository)
    base = Release.read(model_repository or shipped_repository())
    recipe = load_recipe(config, base.recipe)
    runner = _runner(work, recipe.seed)
    adapted = adapt_skill.adapt(runner, base, site, share, recipe.skill.bilevel)
    if runner.accelerator.is_main_process:
        typer.echo(Report(comparisons={"The site's other patients": adapted.measures}).markdown())
        if not adapted.is_better:
            raise InvalidInput("no_gain", "Nothing was published, since the adapted models are no better.")
        typer.echo(f"\nPublished release {adapt_skill.publish_adaptation(base, adapted, output).release}.")
    runner.accelerator.end_training()


@app.command()
def compare(
    paper: Annotated[Literal["skill", "planes"], typer.Argument(help="Whose networks and variants to train.")],
    data: Data,
    model_repository: Repository = None,
    config: Config = None,
    as_json: AsJson = False,
    work: Work = Path("work"),
) -> None:
    """Train a paper's own networks and variants, and measure them beside a release."""
    release = Release.read(model_repository or shipped_repository())
    recipe = load_recipe(config, release.recipe)
    runner = _runner(work, recipe.seed)
    report = Report(
        comparisons={"skill": compare_skill, "planes": compare_planes}[paper](runner, Corpus(data, recipe), release)
    )
    if runner.accelerator.is_main_process:
        typer.echo(report.model_dump_json() if as_json else report.markdown())
    runner.accelerator.end_training()


def _evaluate_own_folder(
    folder: Path, repository: Path, name: str | None, output: Path | None, *, as_json: bool
) -> None:
    manifest = read_release(repository, name)
    files, notes = read_labelled_folder(folder, manifest.labels)
    served = ServedRelease(manifest, read_graphs(repository, manifest))
    console = Console(stderr=True)
    progress = track(files, "Scoring", console=console, transient=True, disable=not console.is_terminal)
    cases, unread = own_folder.examine_files(served, progress)
    report = own_folder.folder_report(served, cases, [*notes, *unread])
    typer.echo(report.model_dump_json() if as_json else report.markdown())
    if output is not None:
        for path in own_folder.save_error_sheets(served, cases, output):
            typer.echo(f"Wrote {quoted(path)}.", err=True)
    elif report.errors:
        typer.echo("To see the errors on contact sheets, give --output DIR.", err=True)


def _output(output: Path | None, model_repository: Path | None) -> Path:
    if (chosen := output or model_repository) is None:
        raise typer.BadParameter("Give --output: the shipped repository is not to be written to.")
    return chosen


def _runner(folder: Path, seed: int, workers: int = 0) -> Runner:
    torch.set_flush_denormal(True)
    # Without `cpu`, Accelerate would run each of several CPU processes as if it were alone.
    accelerator = Accelerator(cpu=not torch.accelerator.is_available())
    console = Console(stderr=True, quiet=not accelerator.is_main_process, highlight=False)
    return Runner(folder, seed, accelerator, console, workers)
