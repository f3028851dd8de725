"""A zip gives the same files as the folder that it was made from, within limits."""

import io
import struct
import tempfile
import zipfile
from contextlib import nullcontext, suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tests.support.exports import encrypted, zipped
from tests.support.medical_files import dicom, saved, structured_report
from tests.support.scans import video

from sonoguide.cli.folders import files_among
from sonoguide.errors import InvalidInput, SonoguideError, TooLarge
from sonoguide.readers.archives import expand
from sonoguide.readers.formats import read_clip

NOISE = np.random.default_rng(0).integers(256, size=(4, 48, 64), dtype=np.uint8)
PNG = saved(NOISE[0], "PNG")
WORD = zipped({"[Content_Types].xml": b"<Types/>", "word/media/logo.png": PNG})
IMAGES = {"DICOM/1/IM2": dicom([NOISE[1]]), "DICOM/1.png": PNG, "b/Jane.mp4": video(list(NOISE), 25)}
STUDY = {
    **dict(reversed(IMAGES.items())),
    "DICOMDIR": structured_report("1.2.840.10008.1.3.10"),
    "DICOM/1/SR1": structured_report(),
    "__MACOSX/DICOM/._1.png": PNG,
    ".thumbnails/1.png": PNG,
    "DICOM/Thumbs.db": b"",
    "letter.docx": WORD,
    "viewer.exe": b"MZ" * 300,
}


def expanded(*contents):
    return expand([lambda content=content: nullcontext(io.BytesIO(content)) for content in contents])


def content_of(file):
    with file.open() as opened:
        return opened.read()


def stating_size(content, size, of="expanded"):
    at = content.rindex(b"PK\x01\x02") + {"compressed": 20, "expanded": 24}[of]
    return content[:at] + struct.pack("<I", size) + content[at + 4 :]


def pictures(file):
    return [decode() for _, decode in read_clip(file).frames]


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_zip_is_replaced_by_its_images_in_the_order_of_their_paths(compression):
    members = expanded(b"first", zipped({"DICOM/": b"", **STUDY}, compression), PNG)
    assert [(member.upload, member.entry) for member in members] == [(0, None), (1, 3), (1, 2), (1, 1), (2, None)]
    assert list(map(content_of, members)) == [b"first", *IMAGES.values(), PNG]
    for member, content in zip(members[1:], IMAGES.values(), strict=False):
        with member.open() as file:
            np.testing.assert_array_equal(pictures(file), pictures(io.BytesIO(content)))


def test_a_folder_its_index_and_its_zip_give_the_same_files(tmp_path, capsys):
    for name, content in STUDY.items():
        (tmp_path / "study" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "study" / name).write_bytes(content)
    (tmp_path / "inbox").mkdir()
    (tmp_path / "inbox/study").write_bytes(zipped({name.replace("/", "\\"): each for name, each in STUDY.items()}))
    for given_path in ("study", "study/DICOMDIR", "inbox/study", "inbox"):
        files = files_among([tmp_path / given_path])
        assert {str(file.path).rpartition("study/")[2]: content_of(file) for file in files} == IMAGES
        left_out = [line.split("'")[1].rpartition("study/")[2] for line in capsys.readouterr().err.splitlines()]
        assert left_out == ["DICOM/1/SR1", "DICOMDIR", "letter.docx", "viewer.exe"]


def test_a_zip_of_no_use_in_a_folder_is_left_out_and_stops_nothing(tmp_path, capsys):
    (tmp_path / "a.png").write_bytes(PNG)
    (tmp_path / "backup.zip").write_bytes(stating_size(zipped({"a.png": PNG}), 2**31))
    (tmp_path / "viewer.zip").write_bytes(zipped({"viewer.exe": b"MZ"}))
    assert [file.path.name for file in files_among([tmp_path])] == ["a.png"]
    too_large, empty = capsys.readouterr().err.splitlines()
    assert "may expand" in too_large
    assert "holds no" in empty


def test_an_exam_keeps_a_report_that_gives_the_age(tmp_path):
    members = {"a.png": PNG, "dated": structured_report(LastMenstrualDate="20250526"), "plain": structured_report()}
    (tmp_path / "study").mkdir()
    for name, content in members.items():
        (tmp_path / "study" / name).write_bytes(content)
    (tmp_path / "study.zip").write_bytes(zipped(members))
    for path in (tmp_path / "study", tmp_path / "study.zip"):
        assert [file.path.name for file in files_among([path])] == ["a.png"]
        assert [file.path.name for file in files_among([path], with_reports=True)] == ["a.png", "dated"]


def test_nothing_is_written_under_any_name(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    for member in expanded(zipped({"../up.png": PNG, "/root.png": PNG, "in.png": PNG})):
        with member.open() as file:
            assert file.read() == PNG
            assert not list(tmp_path.iterdir())
    assert not (tmp_path.parent / "up.png").exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (encrypted(zipped({"Jane.png": PNG})), "password"),
        (zipped({"Jane.zip": zipped(IMAGES)}), "zip inside a zip"),
        (zipped({"Jane.png": PNG}, zipfile.ZIP_BZIP2), "compression"),
        (zipped(IMAGES)[:-30], "cut off"),
        (zipped({"Jane.png": PNG}, zipfile.ZIP_STORED).replace(PNG[-99:-90], bytes(9)), "damaged"),
        (stating_size(zipped({"Jane.png": PNG}), 2**20, of="compressed"), "damaged"),
        (zipped({}), "holds no"),
        (zipped({"Jane.txt": b"notes"}), "holds no"),
        (WORD, "document"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_keeps_its_position_and_says_why(content, cause):
    unreadable, other = expanded(content, PNG)
    with pytest.raises(InvalidInput, match=cause) as refusal:
        content_of(unreadable)
    assert "Jane" not in refusal.value.message
    assert content_of(other) == PNG


def test_a_zip_that_expands_too_far_is_refused_before_it_is_expanded():
    with pytest.raises(TooLarge, match="200 times"):
        expanded(stating_size(zipped({"a.png": PNG}), 100 * 2**20))
    large = stating_size(zipped({"a.png": PNG + bytes(2**23)}, zipfile.ZIP_STORED), 3 * 2**29)
    assert len(expanded(large)) == 1
    with pytest.raises(TooLarge, match="2 GiB"):
        expanded(large, large)


def test_a_member_never_gives_more_than_it_states():
    (member,) = expanded(stating_size(zipped({"a.png": PNG + bytes(2**22)}), len(PNG)))
    with pytest.raises(InvalidInput, match="damaged"):
        content_of(member)


@pytest.mark.parametrize(("copies", "count", "name_length"), [(1, 2001, 5), (2, 1001, 5), (1, 40, 60_000)])
def test_zips_with_too_long_a_listing_are_refused(copies, count, name_length):
    content = zipped({f"{number:0{name_length}}": b"" for number in range(count)}, zipfile.ZIP_STORED)
    with pytest.raises(TooLarge, match="2,000 entries"):
        expanded(*[content] * copies)


def test_a_zip_of_one_clip_is_that_clip_and_a_zip_of_several_is_not():
    clip = IMAGES["b/Jane.mp4"]
    alone = zipped({"a/clip": clip, "__MACOSX/a/._clip": b"", "notes.txt": b"notes"})
    np.testing.assert_array_equal(pictures(io.BytesIO(alone)), pictures(io.BytesIO(clip)))
    with pytest.raises(InvalidInput, match="holds 3 stills or clips"):
        read_clip(io.BytesIO(zipped(STUDY)))


@given(st.lists(st.tuples(st.integers(-130, 60), st.integers(0, 255)), min_size=1, max_size=4))
def test_damage_gives_the_true_content_or_a_refusal(changes):
    content = bytearray(zipped({"a.png": PNG, "b.png": PNG}))
    for place, value in changes:
        content[place] = value
    with suppress(SonoguideError):
        assert all(member.entry is None or content_of(member) == PNG for member in expanded(bytes(content)))
