"""What `sonoguide train screen` does: reads the stills, trains the screen model, saves it and scores it."""

from pathlib import Path

from sonoguide.readers.tables import read_table
from sonoguide.stores.files import whole_or_absent
from sonoguide_trainer.datasets.splits import split_of
from sonoguide_trainer.datasets.still_sets import read_stills
from sonoguide_trainer.datasets.stills import Still
from sonoguide_trainer.evaluation.scores import Report
from sonoguide_trainer.models.runner import Runner
from sonoguide_trainer.recipe import Schedule
from sonoguide_trainer.screens import training
from sonoguide_trainer.screens.evaluation import score_screens

_PROFILES = "profiles"


def train_screen_model(
    runner: Runner, data: Path, output: Path, schedule: Schedule = training.SCHEDULE, screens: int = training.SCREENS
) -> Report:
    """Trains on the training patients, writes the ONNX file to `output`, and scores it on the validation patients."""
    # The "other" images include whole screens, whose panels the rules in sources.py would label as echoes.
    stills = {still.path: still for still in (*read_stills(data), *_profiles(data)) if still.group != "other"}
    train, validation = (
        [stills[path].pixels() for path in sorted(stills) if stills[path].split == split]
        for split in ("train", "validation")
    )
    graph = training.exported(training.train(runner, train, schedule, screens))
    if runner.accelerator.is_main_process:
        with whole_or_absent(output) as draft:
            draft.write_bytes(graph)
    return Report(scores=score_screens(graph, validation, runner.rng("wide screens")))


def _profiles(data: Path) -> list[Still]:
    """Reads the facial profiles, if they are there. They bring other makers' text, rulers and insets."""
    table = data / _PROFILES / "labels.csv"
    if not table.is_file():
        return []
    with table.open("rb") as file:
        rows = [row.cells for row in read_table(file, table.name, ("image", "patient", "split"))]
    images = {path.stem: path for path in table.parent.iterdir()}
    stills = []
    for row in rows:
        patient = f"{_PROFILES}-{row['patient']}"
        split = split_of(patient, is_test=row["split"] == "test")
        stills.append(Still(_PROFILES, images[row["image"]], patient, split, ()))
    return stills
