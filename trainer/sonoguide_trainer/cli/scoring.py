"""The commands that measure a release: `evaluate`, `rescore` and `compare`."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from rich.console import Console
from rich.progress import track

from sonoguide.releases.repository import read_graphs, read_release, shipped_repository
from sonoguide.stores.files import quoted
from sonoguide_trainer.cli.options import (
    AsJson,
    Config,
    Data,
    ReleaseName,
    Repository,
    Work,
    make_runner,
)
from sonoguide_trainer.comparisons.planes import compare_planes
from sonoguide_trainer.comparisons.skill import compare_skill
from sonoguide_trainer.datasets.labelled_folder import read_labelled_folder
from sonoguide_trainer.datasets.still_sets import FETAL_PLANES, HC18
from sonoguide_trainer.evaluation import own_folder
from sonoguide_trainer.evaluation.novelty import score_novelty
from sonoguide_trainer.evaluation.report import guidance_report, manifest_scores, still_scores
from sonoguide_trainer.evaluation.scores import Report, markdown_table
from sonoguide_trainer.evaluation.served import ServedRelease
from sonoguide_trainer.models.encoder.features import Features
from sonoguide_trainer.recipe import load_recipe
from sonoguide_trainer.release.files import Release
from sonoguide_trainer.sampling.corpus import Corpus
from sonoguide_trainer.workflows.rescore import store_scores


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
    runner = make_runner(work, release.recipe.seed)
    corpus = Corpus(data, release.recipe, release.manifest)
    features = Features(runner, corpus, release.graphs["encoder"], release.layout)
    report = guidance_report(features, release.guide(), ablations=ablations)
    if headlines and release.statistics().logistic is not None:
        report.scores += score_novelty(features)
    if runner.accelerator.is_main_process:
        if headlines:
            report.scores[:0] = manifest_scores(ServedRelease(release.manifest, release.graphs), corpus)
        typer.echo(report.model_dump_json() if as_json else report.markdown())
    runner.accelerator.end_training()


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
    corpus = Corpus(data, release.recipe, release.manifest)
    scores = measure(ServedRelease(release.manifest, release.graphs), corpus)
    changed, kept = store_scores(model_repository, scores)
    if changed:
        rows = [(new.name, str(old.value) if old else "–", str(new.value), new.cases) for old, new in changed]
        typer.echo(markdown_table(("Measure", "Before", "Now", "Cases"), rows) + "\n")
    typer.echo(f"Measured {len(scores)} scores, of which {len(changed)} changed. Kept {kept} others as they were.")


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
    runner = make_runner(work, recipe.seed)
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
