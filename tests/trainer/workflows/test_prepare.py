"""`sonoguide train prepare`, on small archives in the publishers' layouts."""

import csv
import io
import tarfile
import zipfile

import cv2
import numpy as np
import pydicom
import pytest
import SimpleITK
from PIL import Image
from tests.support import scans

from sonoguide.errors import InvalidInput
from sonoguide.imaging.frames import Size
from sonoguide_trainer.datasets import publishers
from sonoguide_trainer.datasets.still_sets import read_stills
from sonoguide_trainer.workflows.prepare import prepare_data

BRAIN, OTHER, FEMUR = "Patient00188_Plane3_2_of_3", "Patient00004_Plane1_5_of_30", "Patient01700_Plane5_1_of_1"
PLANES_TABLE = f"""Image_name;Patient_num;Plane;Brain_plane;Operator;US_Machine;Train \r
{BRAIN};188;Fetal brain;Trans-ventricular;Op. 1;Aloka;1\r
{OTHER};4;Other;Not A Brain;Other;Aloka;1\r
{FEMUR};1700;Fetal femur;Not A Brain;Op. 2;Voluson E6;0\r
"""
THORAX = "Patient01701_Plane6_1_of_1"
RELEASE = f"""set,image,split,patient
fetal-planes,{BRAIN},train
head-landmarks,{BRAIN},train
hc18,010_HC,test
african-planes,patient001_EGY_plane1,train
four-chamber,heart-trai-002,test,Patient01701
profiles,profile-7,test
"""


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG", compress_level=1)
    return file.getvalue()


def grey(level, width=800, height=540):
    return png(np.full((height, width), level, np.uint8))


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def tarred(members):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w:xz", preset=0) as archive:
        for name, content in members.items():
            (info := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return file.getvalue()


def dicom_slice(level):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(np.full((5, 4), level, np.uint8), "MONOCHROME2", 8)
    dataset.save_as(file := io.BytesIO(), enforce_file_format=True)
    return file.getvalue()


@pytest.fixture(scope="module")
def archives():
    colours = np.zeros((661, 959, 3), np.uint8)
    colours[100:500, 200:800] = (255, 0, 0)
    colours[280:320, 300:400] = (0, 255, 0)
    outline = png(cv2.ellipse(np.zeros((540, 800), np.uint8), (400, 270), (250, 150), 0, 0, 360, 255))
    heads = ("010_HC", "010_2HC", "011_HC")
    masks = {f"SegmentationClass/{BRAIN}.png": png(colours), f"SegmentationObject/{BRAIN}.png": grey(0)}
    african = ("Egypt/patient001_EGY_plane1", "Ghana/patient001_GHA_plane2")
    return {
        "FETAL_PLANES_ZENODO.zip": zipped(
            {f"Images/{name}.png": grey(100, 692, 480) for name in (BRAIN, OTHER, FEMUR)}
            | {"FETAL_PLANES_DB_data.csv": PLANES_TABLE, f"__MACOSX/Images/{BRAIN}.png": "junk"}
        ),
        "8265464.zip": zipped(
            {
                "Trans-ventricular.zip": zipped(
                    {
                        f"Trans-ventricular/Trans-ventricular/{BRAIN}.png": grey(200, 959, 661),
                        "Trans-ventricular/Trans-ventricular-segmentation-mask.zip": zipped(masks),
                        "Trans-ventricular/Trans-ventricular-LabelMe.zip": zipped({f"Images/{BRAIN}.png": grey(200)}),
                    }
                ),
                "Trans-thalamic.zip": "never opened",
            }
        ),
        "hc18/training_set.zip": zipped(
            {f"training_set/{name}.png": grey(100) for name in heads}
            | {f"training_set/{name}_Annotation.png": outline for name in heads}
        ),
        "hc18/test_set.zip": zipped({"test_set/010_HC.png": grey(200)}),
        "hc18/training_set_pixel_size_and_HC.csv": "\n".join(
            ["filename,pixel size(mm),head circumference (mm)", *(f"{name}.png,0.12,153.2" for name in heads)]
        ).encode(),
        "Zenodo_dataset.tar.xz": tarred(
            {f"./Zenodo_dataset/{name}.png": grey(100, 400, 450) for name in african}
            | {
                "./Zenodo_dataset/African_planes_database.csv": b"Patient_num,Plane,Train,Center,Filename\n"
                b"1,Fetal brain,1,Egypt,patient001_EGY_plane1\n1,Fetal femur,0,Ghana,patient001_GHA_plane2"
            }
        ),
        "Dataset_BUSI.zip": zipped({f"BUSI/benign/benign (1){end}.png": grey(100, 500) for end in ("", "_mask")}),
        "simulator-main.zip": zipped(
            {
                f"main/Simulator/DataFiles/{weeks}w_post_reg_fid+mask/{number:04}.dcm": dicom_slice(weeks + number)
                for weeks in (21, 23, 24, 25)
                for number in (2, 0, 1)
            }
        ),
    }


@pytest.fixture
def downloads(archives, tmp_path, monkeypatch):
    monkeypatch.setattr(publishers.HeadVolumes, "shape", (3, 5, 4))
    monkeypatch.setattr(publishers, "RELEASE_IMAGES", tmp_path / "release.csv")
    (tmp_path / "release.csv").write_text(RELEASE)
    (tmp_path / "downloads/hc18").mkdir(parents=True)
    for name, content in archives.items():
        (tmp_path / "downloads" / name).write_bytes(content)
    return tmp_path / "downloads"


def prepared(downloads, **options):
    prepare_data(downloads, downloads.parent / "data", print, **options)
    return {still.path.stem: still for still in read_stills(downloads.parent / "data")}


def test_the_archives_become_a_folder_that_training_reads(downloads, tmp_path):
    stills = prepared(downloads)
    assert len(stills) == 9
    assert all(abs(still.pixels().mean() - 100) < 1 and still.pixels().shape[1] <= 480 for still in stills.values())
    assert (stills[FEMUR].plane, stills[FEMUR].split, stills[OTHER].group) == ("femur", "test", "other")
    assert set(stills[BRAIN].masks(Size(96, 66)).layers) == {"head", "csp"}
    ghana = stills["patient001_GHA_plane2"]
    assert (ghana.plane, ghana.group) == ("femur", "GHA")
    assert ghana.patient != stills["patient001_EGY_plane1"].patient
    assert stills["breast-benign-1"].is_unknown

    head = stills["010_2HC"]
    area_mm = head.masks(Size(480, 324)).layers["head"].sum() / 255 * head.pixel_size_mm**2
    assert area_mm == pytest.approx(np.pi * 250 * 150 * 0.12**2, rel=0.01)
    assert head.split == "test"  # as the release's other image of that exam is

    volume = SimpleITK.ReadImage(tmp_path / "data/head-volumes/23w.nrrd")
    assert (volume.GetSize(), volume.GetSpacing()) == ((4, 5, 3), (0.5, 0.5, 0.5))
    assert SimpleITK.GetArrayFromImage(volume)[:, 0, 0].tolist() == [23, 24, 25]
    assert not list((tmp_path / "data").glob(".*"))


def test_the_subset_is_the_releases_images(downloads):
    assert set(prepared(downloads, subset=True)) == {BRAIN, "010_HC", "patient001_EGY_plane1", "breast-benign-1"}


def test_a_subset_that_cannot_be_whole_is_refused(downloads, tmp_path):
    (tmp_path / "release.csv").write_text(f"{RELEASE}hc18,012_HC,train")
    with pytest.raises(InvalidInput, match="hc18 lacks 1 of the release's images, such as 012_HC"):
        prepared(downloads, subset=True)


def test_all_that_is_missing_is_named_and_a_second_run_adds_it(downloads, archives, tmp_path):
    absent = ["8265464.zip", "hc18/training_set_pixel_size_and_HC.csv", "Dataset_BUSI.zip"]
    for name in absent:
        (downloads / name).unlink()
    (downloads / "FETAL_PLANES_ZENODO.zip").write_bytes(zipped({f"Images/{BRAIN}.png": "junk"}))
    with pytest.raises(InvalidInput, match=rf"(?s)3 problems.*{BRAIN}.*records/8265464.*lack the table of hc18"):
        prepared(downloads)
    assert {path.name for path in (tmp_path / "data").iterdir()} == {"african-planes", "head-volumes"}
    (kept := tmp_path / "data/african-planes/notes.txt").touch()
    for name in (*absent, "FETAL_PLANES_ZENODO.zip"):
        (downloads / name).write_bytes(archives[name])
    assert len(prepared(downloads)) == 9
    assert kept.exists()


@pytest.mark.parametrize("name", ["8265464.zip", "Zenodo_dataset.tar.xz"])
def test_a_download_that_was_cut_off_is_named(downloads, archives, name):
    (downloads / name).write_bytes(archives[name][:-200])
    with pytest.raises(InvalidInput, match=f"{name}.* damaged"):
        prepared(downloads)


def test_a_volume_on_another_grid_is_refused(downloads, monkeypatch):
    monkeypatch.setattr(publishers.HeadVolumes, "shape", (4, 5, 4))
    with pytest.raises(InvalidInput, match="21w must have 4 slices"):
        prepared(downloads)


def blotches(seed, width=959, height=661):
    levels = np.random.default_rng(seed).integers(0, 255, (6, 8), np.uint8)
    return png(cv2.resize(levels, (width, height), interpolation=cv2.INTER_CUBIC))


@pytest.mark.parametrize("subset", [False, True])
def test_focus_gives_its_ellipses_to_the_same_frame_and_keeps_only_the_releases_others(downloads, tmp_path, subset):
    table = f"{PLANES_TABLE}{THORAX};1701;Fetal thorax;Not A Brain;Op. 2;Voluson E6;0"
    planes = {f"Images/{name}.png": blotches(1) for name in (BRAIN, THORAX)} | {"FETAL_PLANES_DB_data.csv": table}
    (downloads / "FETAL_PLANES_ZENODO.zip").write_bytes(zipped(planes))
    (tmp_path / "release.csv").write_text(f"{RELEASE}fetal-planes,{THORAX},test")
    ellipses = "480.5 331.5 100 50 90 cardiac\n480.5 331.5 200 100 90 thorax\n"
    members = {f"FOCUS/training/images/00{number}.png": blotches(number, 961, 663) for number in (1, 2, 3)}
    (downloads / "FOCUS-dataset.zip").write_bytes(zipped(members))
    with pytest.raises(InvalidInput, match="lack ellipses"):
        prepared(downloads, subset=subset)

    members |= {f"FOCUS/training/annfiles_ellipse/00{number}.txt": ellipses for number in (1, 2, 3)}
    (downloads / "FOCUS-dataset.zip").write_bytes(zipped(members))
    hearts = {name: still for name, still in prepared(downloads, subset=subset).items() if still.plane == "thorax"}
    assert {name: (still.split, round(still.area_ratio, 2)) for name, still in hearts.items()} == {
        THORAX: ("test", 0.25),
        "heart-trai-002": ("test", 0.25),
    }
    assert hearts[THORAX].outlines[0].points[:2] * (961, 663) == pytest.approx(
        np.array([(480.5, 131.5), (480.5, 531.5)]), abs=0.1
    )


@pytest.mark.parametrize(("subset", "numbers"), [(False, {7, 8}), (True, {7})])
def test_profiles_lose_their_headings_and_keep_the_releases_split(downloads, subset, numbers):
    pixels = np.full((450, 480), 100, np.uint8)
    pixels[:50] = 255
    names = ("Set1/Standard/7", "Internal Test Set/Standard/8", "Set1/Non-standard/9")
    (downloads / "profiles.zip").write_bytes(zipped({f"{name}.png": png(pixels) for name in names}))
    profiles = {name: still for name, still in prepared(downloads, subset=subset).items() if still.plane == "profile"}
    assert set(profiles) == {f"profile-{number}" for number in numbers}
    assert (profiles["profile-7"].split, profiles["profile-7"].pixels().max()) == ("test", 100)


def test_only_the_lung_clips_that_anyone_may_use_give_frames(downloads):
    clips = {
        f"main/data/pocus_videos/convex/{name}.mp4": scans.video([np.full((64, 64), level, np.uint8)] * 9, 6)
        for name, level in (("Reg_free", 100), ("Reg_bound", 200), ("Reg_unlisted", 200))
    }
    (downloads / "lungs.zip").write_bytes(zipped(clips))
    with pytest.raises(InvalidInput, match="licences"):
        prepared(downloads)
    table = "Filename,License\nReg_free,CC BY 4.0\nReg_bound,CC BY-NC 4.0"
    (downloads / "lungs.zip").write_bytes(zipped(clips | {"main/data/dataset_metadata.csv": table}))
    others = {name: still for name, still in prepared(downloads).items() if still.source == "not-fetal"}
    assert set(others) == {"breast-benign-1", "lung-00-0", "lung-00-1", "lung-00-2"}
    assert all(abs(still.pixels().mean() - 100) < 3 for still in others.values())


def test_the_committed_names_and_splits_are_those_of_the_real_data(real_data):
    splits = {(still.source, still.path.stem): still.split for still in read_stills(real_data)}
    with publishers.RELEASE_IMAGES.open() as file:
        listed = [row for row in csv.DictReader(file) if row["set"] != "head-landmarks"]
    assert len(listed) > 2700
    assert all(splits[row["set"], row["image"]] == row["split"] for row in listed)
