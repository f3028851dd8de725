"""Lists an exam's files with their pixel sizes, and tells which of them are of one DICOM study."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from sonoguide.errors import InvalidInput
from sonoguide.exams.biometry import numbered
from sonoguide.messages import ExamOptions
from sonoguide.readers.archives import Member, Opener
from sonoguide.step.scale import Given

if TYPE_CHECKING:
    from sonoguide.readers.dicom.studies import Dates


class ExamFile(NamedTuple):
    """One file of an exam."""

    open: Opener
    given: Given | None = None  # its pixel size
    upload: int = 0  # the position, among the files as they were given, of this file or its zip
    entry: int | None = None  # its position in that zip


class Header(NamedTuple):
    """What a file says of itself. Its study and dates are patient data."""

    digest: bytes
    study: tuple[str, str] | None  # the patient's identifier, and the study's
    dates: "Dates"
    fetus: str | None


def exam_files(members: Sequence[Member], pixel_sizes_mm: Sequence[float | None] = ()) -> list[ExamFile]:
    """Gives the files their pixel sizes: none, one for them all, one for each file, or one for each file or zip."""
    if len(pixel_sizes_mm) == len(members):
        given = [Given(size, "single") if size else None for size in pixel_sizes_mm]
    elif len(pixel_sizes_mm) <= 1:
        given = [Given(size, "shared") if size else None for size in pixel_sizes_mm or [None]] * len(members)
    elif len(pixel_sizes_mm) == members[-1].upload + 1:
        sizes = [(pixel_sizes_mm[member.upload], member.entry is None) for member in members]
        given = [Given(size, "single" if is_alone else "shared") if size else None for size, is_alone in sizes]
    else:
        counts = f"There are {len(pixel_sizes_mm)} for {len(members)} files."
        raise InvalidInput("bad_request", f"Give `pixel_size_mm` once, or once for each file. {counts}")
    return [ExamFile(each.open, size, each.upload, each.entry) for each, size in zip(members, given, strict=True)]


def header_of(file: ExamFile) -> Header:
    """Reads a file's header. That of a file which cannot be opened is blank."""
    from sonoguide.readers.dicom import studies  # a server is ready sooner without its library

    with suppress(InvalidInput), file.open() as opened:
        opened.seek(0)
        digest = hashlib.sha256()
        while block := opened.read(2**20):
            digest.update(block)
        opened.seek(0)
        return Header(digest.digest(), studies.study_of(opened), studies.dates_of(opened), studies.fetus_of(opened))
    return Header(b"", None, studies.Dates(), None)


def by_study(headers: Sequence[Header], excluded: Collection[int] = ()) -> list[list[int]]:
    """Returns the positions of each exam's files. Beside several studies, the files of no study are one more exam."""
    studies = defaultdict(list)
    for position, header in enumerate(headers):
        studies[header.study].append(position)
    wanted = [study for study, positions in studies.items() if study and not set(positions) <= set(excluded)]
    return list(studies.values()) if len(wanted) > 1 else [list(range(len(headers)))]


def choose_study(
    headers: Sequence[Header], options: ExamOptions, excluded: Collection[int]
) -> tuple[list[int], list[str]]:
    """Returns the positions of the files to examine, and any notes. Raises if the user must choose."""
    studies = by_study(headers, excluded if options.study is None else ())
    if options.join_studies:
        if options.study is not None:
            raise InvalidInput("bad_request", "Give either `study` or `join_studies`.")
        patients = {each.study[0] for at, each in enumerate(headers) if each.study and at not in excluded} - {""}
        warning = " They have different patient identifiers, so check that they are of one patient." * (
            len(patients) > 1
        )
        joined = f"The files of {len(studies)} DICOM studies were joined into one exam.{warning}"
        return list(range(len(headers))), [joined] * (len(studies) > 1)
    if (options.study or 0) >= len(studies):
        raise InvalidInput("bad_request", f"`study` counts from 0, and must be under {len(studies)} for these files.")
    if options.study is None and len(studies) > 1:
        message = (
            "Several DICOM studies are several exams. Choose one with `study`, or give `join_studies` if they are one "
            f"exam. The studies are: {'; '.join(map(numbered, studies))}."
        )
        raise InvalidInput("several_studies", message, studies)
    return studies[options.study or 0], []
