"""A data folder in the public sets' formats, drawn from the phantom, and a recipe that trains on it in moments."""

import numpy as np
import SimpleITK
from PIL import Image, ImageDraw
from tests.support.scans import approach

from sonoguide.sensors import rotations
from sonoguide.simulation import phantom
from sonoguide_trainer.datasets.splits import split_of

MM_PER_UNIT = 40
_VOLUME = """
[[volumes]]
name = "{name}"
path = "{name}.nrrd"
target = "head"
front = [-40, 0, 0]
back = [40, 0, 0]
top = [0, -34, 0]
width_mm = 59
landmarks = [{{ at = [-15, 0, 0] }}, {{ at = [15, -1, 12], paired = true }}]
"""
RECIPE = (
    """
recordings = "recordings"
clips = "clips"
outlines = ["outlines.csv"]
classifier = { examples = 120, steps = 3, batch_size = 8, gaze_strand = true }
landmarks = { size = [64, 64], steps = 2, batch_size = 4 }
guidenet = { scans = 4, validation_scans = 2, follower_scans = 1, steps = 3, follower_steps = 2, batch_size = 4 }

[evaluation]
runs = 1
scans = 3
ablation_steps = 2
ablation_seeds = 2
sequences = 1
resting_stills = 1
look_alikes = 2

[skill]
examples = 12
steps = 3
batch_size = 4
patient_share = 0.5
window = { definition = "top", top_share = 0.5, window_steps = 3, stride_steps = 2 }
bilevel = { steps = 1, rounds = 2, batch_size = 2, selection_batches = 1 }

[comparisons.skill]
steps = 2
batch_size = 2
selection_batches = 1
size = [64, 48]
unet_width = 2
pretrained = false
start = { steps = 2, batch_size = 2 }
windows = 4
batch_sizes = [4]
seeds = 2
site = "Site"
site_shares = [0.6]
site_steps = 1

[comparisons.twin]
backbone = "test_resnet"
pretrained = false
size = [64, 64]
trained_blocks = 1
views = 2
steps = 2
new_steps = 1
batch_size = 4

[encoder]
backbone = "test_efficientnet"
pretrained = false
size = [64, 64]
frozen_stages = 1
phases = [{ steps = 4, batch_size = 8, learning_rate = 1e-3 }]
eight_bit = true
"""
    + _VOLUME.format(name="first")
    + _VOLUME.format(name="second")
)

_AT_THE_SITE = (201, 202)
_VIEWS = [
    ("head", "Fetal brain", "Trans-ventricular", 0),
    ("head", "Fetal brain", "Trans-cerebellum", 15),
    ("abdomen", "Fetal abdomen", "Not A Brain", 0),
    ("femur", "Fetal femur", "Not A Brain", 0),
    ("thorax", "Fetal thorax", "Not A Brain", 0),
    ("head", "Fetal brain", "Trans-thalamic", 4),
]
_OUTLINES = {
    "Fetal abdomen": [
        "abdomen,ellipse,0.1875 0.5 0.8125 0.5 0.5 0.1333 0.5 0.8667",
        "stomach,ellipse,0.42 0.675 0.61 0.675 0.515 0.59 0.515 0.76",
    ],
    "Fetal femur": ["femur,line,0.25 0.5 0.75 0.5"],
    "Trans-thalamic": [
        "head,ellipse,0.1875 0.5 0.8125 0.5 0.5 0.1917 0.5 0.8083",
        "thalami,ellipse,0.44 0.5 0.56 0.5 0.5 0.42 0.5 0.58",
    ],
}
_HEART_OUTLINES = [
    "thorax,ellipse,0.1875 0.5 0.8125 0.5 0.5 0.1167 0.5 0.8833",
    "heart,ellipse,0.25 0.5417 0.5625 0.5417 0.4063 0.3583 0.4063 0.725",
]


def write_data(folder):
    rng = np.random.default_rng(0)
    _write_planes(folder, rng)
    _write_hc18(folder / "hc18", rng)
    _write_other_sets(folder, rng)
    _write_hearts_and_profiles(folder, rng)
    for name in ("first", "second"):
        SimpleITK.WriteImage(head_volume(), folder / f"{name}.nrrd")
    for number, split in enumerate(("train", "validation", "test")):
        write_recording(folder / "recordings" / f"scan-{number}", approach("abdomen", seed=number), split=split)
    write_clips(folder / "clips", ["train"] * 4 + ["test"])
    (folder / "recipe.toml").write_text(RECIPE)
    return folder


def head_volume():
    axis = np.arange(-48, 49, 1.5, dtype=np.float32)
    x = (axis / MM_PER_UNIT).reshape(1, 1, -1)
    y = (axis / MM_PER_UNIT).reshape(-1, 1)
    z = axis[:, None, None] / MM_PER_UNIT
    image = SimpleITK.GetImageFromArray((phantom.echo("head", x, y, z) * 255).astype(np.uint8))
    image.SetSpacing([1.5] * 3)
    image.SetOrigin([-48] * 3)
    return image


def write_recording(folder, scan, *, split="train", standard_plane_s=4.5):
    folder.mkdir(parents=True)
    (folder / "video.mp4").write_bytes(scan.mp4())
    (folder / "imu.csv").write_bytes(scan.imu_csv())
    (folder / "gaze.csv").write_bytes(scan.gaze_csv())
    about = f'patient = "{folder.name}"\ntarget = "abdomen"\nstandard_plane_s = {standard_plane_s}\nsplit = "{split}"'
    (folder / "recording.toml").write_text(f"format = 1\n{about}\n")


def write_clips(folder, splits, tilt_deg=8):
    """As CVAT exports a video task, with the video put beside it."""
    rows = ["Clip;Patient;Label;Split"]
    for number, split in enumerate(splits):
        (folder / f"clip {number}").mkdir(parents=True)
        (folder / f"clip {number}/video.mp4").write_bytes(
            approach(seconds=2, start=(tilt_deg, 0, 0), seed=number).mp4()
        )
        (folder / f"clip {number}/annotations.xml").write_text(cvat_tracks(12))
        rows.append(f"clip {number};p{number};{2 * number},5;{split}")
    (folder / "clips.csv").write_text("\n".join(rows))


SHAPES = {
    "HC": 'ellipse cx="160" cy="120" rx="100" ry="74"',
    "CSP": 'box xtl="108" ytl="113" xbr="136" ybr="127"',
    "Lateral ventricle": 'polygon points="170,149;198,138;226,149;198,160"',
}


def cvat_tracks(count, shapes=SHAPES):
    """The small landmarks come into view halfway."""
    labels = "".join(f"<label><name>{name}</name></label>" for name in shapes)
    tracks = "".join(
        f'<track id="0" label="{name}">'
        + "".join(f'<{shape} frame="{n}" outside="{int(name != "HC" and n < count // 2)}"/>' for n in range(count))
        + "</track>"
        for name, shape in shapes.items()
    )
    meta = f"<meta><task><stop_frame>{count - 1}</stop_frame><labels>{labels}</labels></task></meta>"
    return f"<annotations><version>1.1</version>{meta}{tracks}</annotations>"


def ellipse(centre, radii):
    x, _, z = phantom.image_points(rotations.from_degrees([0, 0, 0]))
    return np.hypot((x - centre[0]) / radii[0], (z - centre[1]) / radii[1]) < 1


def _write_planes(folder, rng):
    images = folder / "fetal-planes/Images"
    masks = folder / "head-landmarks/SegmentationClass"
    images.mkdir(parents=True)
    masks.mkdir(parents=True)
    colours = np.zeros((*phantom.FRAME_SIZE[::-1], 3), np.uint8)
    for channel, shape in enumerate([((0, 0), (1, 0.74)), ((-0.38, 0), (0.14, 0.07)), ((0.38, 0.29), (0.2, 0.1))]):
        colours[ellipse(*shape)] = np.eye(3)[channel] * 255
    validation = next(n for n in range(10, 200) if split_of(f"planes-{n}", is_test=False) == "validation")
    rows = ["Image_name;Patient_num;Plane;Brain_plane;Operator;US_Machine;Train "]
    outlines = ["image,landmark,shape,points"]
    for patient in (*range(6), validation, *_AT_THE_SITE):
        machine = "Site" if patient in _AT_THE_SITE or patient == 0 else "Phantom"
        for number, (target, plane, brain_plane, twist) in enumerate(_VIEWS):
            name = f"Case{patient}_View{number}"
            Image.fromarray(phantom.render(target, rotations.from_degrees([0, 0, twist]), rng)).save(
                images / f"{name}.png"
            )
            outlines += [f"{name},{row}" for row in _OUTLINES.get(plane, _OUTLINES.get(brain_plane, ()))]
            rows.append(f"{name};{patient};{plane};{brain_plane};Op. 1;{machine};{int(patient > 1)}")
        Image.fromarray(colours).save(masks / f"Case{patient}_View0.png")
    (folder / "outlines.csv").write_text("\n".join(outlines))
    (folder / "fetal-planes/FETAL_PLANES_DB_data.csv").write_text("\n".join(rows))


def _write_hc18(folder, rng):
    """As the original has it: PNG, outlines and no split."""
    images = folder / "training_set"
    images.mkdir(parents=True)
    outline = ellipse((0, 0), (1, 0.74)) & ~ellipse((0, 0), (0.97, 0.71))
    rows = ["filename,pixel size(mm),head circumference (mm)"]
    for exam in range(12):
        Image.fromarray(phantom.render("head", rotations.from_degrees([0, 0, 0]), rng)).save(images / f"{exam}_HC.png")
        Image.fromarray(outline).save(images / f"{exam}_HC_Annotation.png")
        rows.append(f"{exam}_HC.png,0.4,219.9")
    (folder / "training_set_pixel_size_and_HC.csv").write_text("\n".join(rows))


def _write_other_sets(folder, rng):
    for name in ("african-planes", "not-fetal"):
        (folder / name).mkdir()
    rows = ["image,plane,country,patient"]
    for country in ("EGY", "MWI"):
        for target, plane in (("head", "brain"), ("femur", "femur")):
            pixels = phantom.render(target, rotations.from_degrees([0, 0, 0]), rng)
            Image.fromarray(pixels[:, 50:-50]).save(folder / f"african-planes/{country}_{plane}.jpg")
            rows.append(f"{country}_{plane},{plane},{country},{country}-001")
    (folder / "african-planes/labels.csv").write_text("\n".join(rows))
    Image.fromarray(rng.integers(90, size=(64, 64), dtype=np.uint8)).save(folder / "not-fetal/other.jpg")


def _write_hearts_and_profiles(folder, rng):
    """The first of each is a test patient's."""
    for name, plane in (("four-chamber", "thorax"), ("profiles", "profile")):
        (folder / name).mkdir()
        rows = ["image,plane,patient,split"]
        for number in range(6):
            pixels = phantom.render(plane, rotations.from_degrees([0, 0, 0]), rng) if plane == "thorax" else _face(rng)
            Image.fromarray(pixels).save(folder / name / f"{plane}-{number}.jpg")
            rows.append(f"{plane}-{number},{plane},{number},{'train' if number else 'test'}")
        (folder / name / "labels.csv").write_text("\n".join(rows))
    outlines = [f"thorax-{number},{row}" for number in range(6) for row in _HEART_OUTLINES]
    (folder / "four-chamber/outlines.csv").write_text("\n".join(["image,landmark,shape,points", *outlines]))


def _face(rng):
    """A forehead, a nose and a chin, under fluid."""
    image = Image.new("L", phantom.FRAME_SIZE, 8)
    skin = [(30, 230), (50, 110), (120, 80), (170, 100), (195, 65), (215, 105), (260, 95), (300, 230)]
    ImageDraw.Draw(image).polygon(skin, fill=90, outline=220, width=5)
    return (np.asarray(image) * rng.rayleigh(0.8, phantom.FRAME_SIZE[::-1])).clip(0, 255).astype(np.uint8)
