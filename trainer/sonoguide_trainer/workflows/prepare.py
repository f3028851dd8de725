"""The `prepare` command: turns the publishers' own archives into a data folder."""

import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from PIL import UnidentifiedImageError

from sonoguide.errors import InvalidInput
from sonoguide_trainer.datasets.downloads import ARCHIVE_ERRORS, Download, walk
from sonoguide_trainer.datasets.focus import Focus
from sonoguide_trainer.datasets.other_organs import OtherOrgans
from sonoguide_trainer.datasets.problems import Problems
from sonoguide_trainer.datasets.publishers import (
    AfricanPlanes,
    FetalPlanes,
    Hc18,
    HeadLandmarks,
    HeadVolumes,
    Profiles,
    PublicSet,
    is_unused,
)

PUBLIC_SETS = (FetalPlanes, HeadLandmarks, Hc18, HeadVolumes, AfricanPlanes, Focus, Profiles, OtherOrgans)


def prepare_data(downloads: Path, data: Path, say: Callable[[str], None], *, subset: bool = False) -> None:
    """Adds each public set that `data` lacks. A set appears whole or not at all, so a second run can finish the job.

    It raises one error at the end, which names every required set that is missing or damaged.
    """
    if data.resolve().is_relative_to(downloads.resolve()):
        raise InvalidInput("bad_request", "The data folder must not be inside the downloads folder.")
    data.mkdir(parents=True, exist_ok=True)
    problems = Problems()
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=data) as draft:
        sets: list[PublicSet] = [
            kind(Path(draft, kind.name), data, subset=subset) for kind in PUBLIC_SETS if not (data / kind.name).exists()
        ]
        for kind in (kind for kind in PUBLIC_SETS if (data / kind.name).exists()):
            say(f"{kind.name}: it is already there, and is left as it is.")
        for download in walk(downloads, is_unused) if sets else ():
            if damaged := _add(download, sets, problems):
                sets.remove(damaged)
        for each in sets:
            with problems.noted():
                if count := each.finish():
                    each.folder.rename(data / each.name)
                    say(f"{each.name}: prepared {count}.")
                elif each.is_required:
                    raise InvalidInput("missing_data", f"The downloads lack {each.name}. Get it from {each.address}.")
                else:
                    say(f"{each.name}: not found. It is optional, and comes from {each.address}.")
    problems.raise_all()


def _add(download: Download, sets: Sequence[PublicSet], problems: Problems) -> PublicSet | None:
    """Gives a file to the set that it belongs to. Returns that set if the file is damaged."""
    for each in sets:
        if (match := re.search(f"(?:^|/){each.pattern}$", download.path)) and each.wants(match):
            with problems.noted(Path(download.path)):
                try:
                    with download.open() as file:
                        each.add(match, file.read())
                except (*ARCHIVE_ERRORS, UnidentifiedImageError):
                    raise InvalidInput("bad_download", "It is damaged. Download it again.") from None
                return None
            return each
    return None
