"""Converts the public scans of other organs, which teach `unknown`: BUSI's breasts and POCUS's lungs."""

import csv
import io
import re
from pathlib import Path

from sonoguide.errors import InvalidInput
from sonoguide.imaging import frames
from sonoguide.readers.formats import read_clip
from sonoguide_trainer.datasets.publishers import PublicSet
from sonoguide_trainer.datasets.splits import hash_fraction
from sonoguide_trainer.datasets.still_sets import NOT_FETAL

_LUNGS_ADDRESS = "https://github.com/jannisborn/covid19_ultrasound"
_LUNGS_LICENCE = "CC BY 4.0"  # most of the other clips forbid commercial use
_FRAMES_PER_CLIP = 3
_BREAST_SIZE = frames.Size(256, 256)
_BREASTS_IN_RELEASE = 260
_CLIPS_IN_RELEASE = 39


class OtherOrgans(PublicSet):
    """Both sets, either of which may be absent. The release's were not listed by name, so a hash picks as many."""

    name = NOT_FETAL
    address = f"the Breast Ultrasound Images Dataset (BUSI) of Al-Dhabyani et al. 2020, and {_LUNGS_ADDRESS}"
    pattern = (
        r"(?:(?P<kind>benign|malignant|normal) \((?P<number>\d+)\)\.png"
        r"|pocus_videos/[^/]+/(?P<clip>[^/]+)\.(?i:mp4|mov|avi|gif|mpeg)"
        r"|data/(?P<licences>dataset_metadata\.csv))"
    )
    is_required = False

    def __init__(self, folder: Path, data: Path, *, subset: bool) -> None:
        super().__init__(folder, data, subset=subset)
        self._clips: dict[str, Path] = {}  # they wait on disk for the table of their licences
        self._free: set[str] | None = None

    def finish(self) -> int:
        """Takes frames from the lung clips that anyone may use, and returns the number of images."""
        for name in sorted(self._scales, key=hash_fraction)[_BREASTS_IN_RELEASE:] if self._subset else ():
            (self.folder / f"{name}.jpg").unlink()
            del self._scales[name]
        if self._clips and self._free is None:
            raise InvalidInput("missing_data", f"The downloads lack the lung clips' licences, from {_LUNGS_ADDRESS}.")
        free = sorted(self._clips.keys() & (self._free or set()), key=hash_fraction)
        for number, clip in enumerate(free[:_CLIPS_IN_RELEASE] if self._subset else free):
            try:
                self._save_frames(f"lung-{number:02}", self._clips[clip])
            except InvalidInput as error:
                raise InvalidInput("bad_download", f"The lung clip {clip} cannot be read. {error.message}") from None
        return len(self._scales)

    def _add_image(self, match: re.Match[str], content: bytes) -> None:
        if match["licences"]:
            # Its free text is too untidy for `read_table`.
            rows = csv.DictReader(io.StringIO(content.decode(errors="replace"), newline=""), restval="")
            self._free = {x.get("Filename", "").strip() for x in rows if x.get("License", "").strip() == _LUNGS_LICENCE}
        elif match["clip"]:
            path = self._clips.setdefault(match["clip"], self.folder.with_name(f"clip-{len(self._clips)}"))
            path.write_bytes(content)
        else:
            pixels = frames.prepare(frames.decode(io.BytesIO(content)), _BREAST_SIZE)
            self._save(f"breast-{match['kind']}-{match['number']}", pixels, self.folder)

    def _save_frames(self, name: str, path: Path) -> None:
        with path.open("rb") as file:
            pictures = [decode() for _, decode in read_clip(file).frames]
        for number in range(min(_FRAMES_PER_CLIP, len(pictures))):
            middle = (2 * number + 1) * len(pictures) // (2 * _FRAMES_PER_CLIP)
            self._save(f"{name}-{number}", pictures[middle], self.folder)
