import re
import shutil
import zipfile

import numpy as np
import pytest
import torch
from accelerate import Accelerator
from rich.console import Console
from tests.support import servers
from tests.support.toy_data import SHAPES, cvat_tracks, write_clips

from sonoguide.errors import InvalidInput
from sonoguide.imaging import frames
from sonoguide.imaging.frames import Size
from sonoguide.releases.contract import MODELS
from sonoguide.releases.manifest import SkillDefinition
from sonoguide.releases.repository import read_manifest
from sonoguide.sensors import rotations
from sonoguide.simulation import phantom
from sonoguide.step.skill import window_score
from sonoguide_trainer.datasets.cvat import read_annotated_clips
from sonoguide_trainer.evaluation.skill import SequenceResult, skill_measures, surface_distance
from sonoguide_trainer.labels import LANDMARKS
from sonoguide_trainer.models.runner import Runner
from sonoguide_trainer.models.skill.bilevel import generalised_dice_loss, normalised
from sonoguide_trainer.models.skill.pairs import counted_mean
from sonoguide_trainer.recipe import Bilevel
from sonoguide_trainer.release.files import Release
from sonoguide_trainer.workflows.adapt_skill import adapt

SIZE = Size(320, 240)


@pytest.mark.parametrize(("definition", "expected"), [("min", 0.9), ("average", 0.5), ("top", 0.7)])
def test_training_and_serving_define_a_windows_skill_alike(definition, expected):
    scoring = SkillDefinition(definition=definition, top_share=0.5, window_steps=3, stride_steps=2)
    assert window_score([1, 1, 0.1, 0, 0.9, 0, 0.5], scoring) == pytest.approx(expected)
    assert counted_mean(torch.tensor([0.1, 0.9, 0.5]), scoring).item() == pytest.approx(expected)


def test_the_two_weightings():
    scores = torch.tensor([0.2, 0.9, 0.3, 0.1])
    assert normalised(scores, "rank").tolist() == [0.5, 1, 0.75, 0.25]
    assert normalised(scores, "minmax").tolist() == pytest.approx([0.125, 1, 0.25, 0])


def test_generalised_dice_favours_small_landmarks_and_ignores_unlabelled_ones():
    truth = torch.zeros(3, 40, 40)
    truth[0, :30] = 1
    truth[1, :4, :4] = 1
    no_head = truth * torch.tensor([0, 1, 1])[:, None, None]
    no_csp = truth.clone()
    stray = truth.clone()
    no_csp[1], stray[2] = 0, 1
    assert (
        generalised_dice_loss(truth, truth)
        == 0
        < generalised_dice_loss(no_head, truth)
        < 0.1
        < generalised_dice_loss(no_csp, truth)
    )
    assert generalised_dice_loss(stray, truth) > 0.9
    truth[2] = torch.nan
    assert generalised_dice_loss(stray, truth) == 0


def test_the_measures_on_a_sequence_with_one_good_moment():
    overlaps = np.exp(-np.square(np.arange(20) - 14) / 20)[:, None].repeat(3, 1)
    definition = SkillDefinition(window_steps=2)
    truth = (overlaps[1:, 0] + overlaps[:-1, 0]) / 2
    case = SequenceResult(overlaps, overlaps > 0, overlaps, truth + 0.1, -truth, chosen=14)
    assert list(skill_measures([case], definition).values()) == pytest.approx(
        [0.01, truth.var(), 1, 1, 1, 1, 1, 0], abs=2e-3
    )
    assert list(skill_measures([case], definition, "sharpness").values())[2:] == pytest.approx(
        [-1, 0, 0, 0, 0, 13 / 6], abs=2e-3
    )
    radii = np.hypot(*(np.indices((288, 288)) - 144))
    assert surface_distance(radii < 60, radii < 65) == pytest.approx(5, abs=0.4)


def unlabelled(clip):
    return [name for name, is_labelled in zip(LANDMARKS, clip.labelled, strict=True) if not is_labelled]


def test_cvats_two_formats_give_the_same_clip(tmp_path):
    write_clips(tmp_path, ["train"])
    (tracked,) = read_annotated_clips(tmp_path, SIZE)
    assert (tracked.is_fully_labelled, tracked.chosen, tracked.label) == (True, 11, 0.5)
    assert (tracked.masks[[0, -1], :3] > 0).sum((2, 3)) == pytest.approx(
        np.array([[23250, 0, 0], [23250, 392, 616]]), rel=0.13
    )

    shapes = [
        [f'<{shape} label="{name.lower()}"/>' for name, shape in SHAPES.items()][: 1 if n < 6 else 3] for n in range(12)
    ]
    images = "".join(f'<image id="{n}" name="scan {n}.png">{"".join(shapes[n])}</image>' for n in range(12))
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as export:
        export.writestr("annotations.xml", f"<annotations>{images}</annotations>")
        for number, picture in enumerate(tracked.frames):
            export.writestr(f"images/scan {number}.png", frames.encode_png(picture))
    (tmp_path / "clips.csv").write_text("clip,patient,frame_rate,chosen_frame\nexport.zip,a,6,9")
    (drawn,) = read_annotated_clips(tmp_path, SIZE)
    assert drawn.chosen == 9
    assert unlabelled(drawn) == unlabelled(tracked) == ["thalami"]
    np.testing.assert_array_equal(drawn.masks, tracked.masks)
    np.testing.assert_array_equal(drawn.frames, tracked.frames)


def test_a_landmark_with_no_label_in_the_task_is_unknown(tmp_path):
    write_clips(tmp_path, ["train"])
    (tmp_path / "clip 0/annotations.xml").write_text(cvat_tracks(12, {"HC": SHAPES["HC"]}))
    (clip,) = read_annotated_clips(tmp_path, SIZE)
    assert (unlabelled(clip), clip.is_fully_labelled) == (["csp", "ventricle", "thalami"], False)


@pytest.mark.parametrize(
    ("annotations", "cause"),
    [("<annotations>", "CVAT"), (cvat_tracks(12, {"nose": SHAPES["HC"]}), "labelled")],
    ids=["cut off", "foreign"],
)
def test_a_bad_export_is_named(tmp_path, annotations, cause):
    write_clips(tmp_path, ["train"])
    (tmp_path / "clip 0/annotations.xml").write_text(annotations)
    with pytest.raises(InvalidInput, match=f"/clip 0': clips.csv, line 2: .*{cause}"):
        read_annotated_clips(tmp_path, SIZE)


def write_stills(folder, names, shapes=SHAPES, mode="annotation"):
    """Writes a "CVAT for images" export of the phantom's head."""
    drawn = "".join(f'<{shape} label="{label}"/>' for label, shape in shapes.items())
    labels = "".join(f"<label><name>{label}</name></label>" for label in shapes)
    images = "".join(f'<image id="{number}" name="{name}">{drawn}</image>' for number, name in enumerate(names))
    for seed, name in enumerate(names):
        (folder / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        pixels = phantom.render("head", rotations.from_degrees([0, 0, 0]), np.random.default_rng(seed))
        (folder / "images" / name).write_bytes(frames.encode_png(pixels))
    meta = f"<meta><task><mode>{mode}</mode><labels>{labels}</labels></task></meta>"
    (folder / "annotations.xml").write_text(f"<annotations>{meta}{images}</annotations>")


def test_each_image_of_an_export_with_no_frame_rate_is_a_still(tmp_path):
    write_stills(tmp_path / "stills", ["anna/a.png", "beth/a.png", "B.2.png"])
    (tmp_path / "clips.csv").write_text("clip,patient\nstills,all")
    together = read_annotated_clips(tmp_path, SIZE)
    assert [(len(still.frames), len(still.originals), still.anatomy) for still in together] == [(1, 1, "head")] * 3
    (tmp_path / "clips.csv").write_text("clip,patient,image\nstills,b,beth\\a.png\nstills,c,b.2\nstills,a,anna/a")
    apart = read_annotated_clips(tmp_path, SIZE)
    assert [still.patient for still in apart] == ["b", "c", "a"]
    np.testing.assert_array_equal([x.frames for x in apart], [together[at].frames for at in (1, 2, 0)])
    (tmp_path / "clips.csv").write_text("clip,patient,image\nstills,a,a.png\nstills,b,z.png")
    with pytest.raises(InvalidInput, match=r"(?s)line 2: 2 of the export's images .* line 3: none of"):
        read_annotated_clips(tmp_path, SIZE)


def test_a_clip_under_a_second_gives_a_frame_to_calibrate_on(tmp_path):
    write_stills(tmp_path / "short", [f"frame_{number:06}.png" for number in range(12)], mode="interpolation")
    (tmp_path / "clips.csv").write_text("clip,patient,frame_rate\nshort,a,30")
    (clip,) = read_annotated_clips(tmp_path, SIZE)
    ((pixels, outline),) = clip.originals
    assert 1 < len(clip.frames) < 6
    assert (pixels.shape, (outline > 0).sum()) == (outline.shape, pytest.approx(23250, rel=0.02))


def test_adapting_names_every_problem_at_once(tmp_path):
    write_stills(tmp_path / "video", ["frame_000000.png", "frame_000001.png"], {"HC": SHAPES["HC"]}, "interpolation")
    write_stills(tmp_path / "foreign", ["a.png"], {"nose": SHAPES["HC"]})
    (tmp_path / "clips.csv").write_text("clip,patient,label,split\nvideo,a,high,\nforeign,,,all\nabsent.zip,c,,")
    with pytest.raises(InvalidInput, match="There are 7 problems") as refusal:
        adapt(None, Release.read(servers.REPOSITORY), tmp_path, 0.5, None)
    causes = [
        "line 2: the 'label' cell",
        "line 2: .* needs a frame_rate",
        "line 3: it needs a patient",
        "line 3: its split",
        "line 3: .* labels are: 'nose'",
        "line 4: it is no CVAT",
        "needs 3 patients .* has 0. .* no label for: csp, ventricle[.]",
    ]
    assert all(map(re.search, causes, refusal.value.message.splitlines()[1:]))


@pytest.mark.slow
def test_a_release_adapts_on_stills_and_short_clips(tmp_path):
    write_stills(tmp_path / "stills", ["a.png", "b.png", "c.png"])
    write_stills(tmp_path / "short", ["frame_000000.png", "frame_000001.png"], mode="interpolation")
    rows = ["clip,patient,image,frame_rate", "stills,a,a.png,", "stills,b,b.png,", "stills,c,c.png,", "short,c,,6"]
    (tmp_path / "clips.csv").write_text("\n".join(rows))
    runner = Runner(tmp_path / "work", 0, Accelerator(cpu=True), Console(quiet=True))
    recipe = Bilevel(steps=3, batch_size=2, learning_rate=2e-5, selection_batches=1)
    adapted = adapt(runner, Release.read(servers.REPOSITORY), tmp_path, 0.5, recipe)
    before, after = adapted.measures.values()
    assert 0.9 < before["Dice, head"] != after["Dice, head"]
    assert np.isfinite([before["MSE"], after["MSE"]]).all()
    assert "R_top1" not in after  # no held-out clip has two windows to choose between
    assert all(clip.originals for clip in adapted.clips)


@pytest.mark.slow
def test_a_release_adapts_to_a_sites_way_of_marking(tmp_path):
    write_clips(tmp_path / "site", [""] * 4, tilt_deg=4)  # further off, the head is smaller than its one ellipse
    repository = shutil.copytree(servers.REPOSITORY, tmp_path / "models")
    before = read_manifest(repository)
    (tmp_path / "short.toml").write_text(
        "skill.bilevel = { steps = 6, rounds = 1, batch_size = 2, selection_batches = 1 }"
    )
    result = servers.sonoguide(
        "train", "adapt-skill", "site", "--model-repository=models", "--config=short.toml", cwd=tmp_path
    )
    assert result.returncode == 0, result.stdout + result.stderr
    after = read_manifest(repository)
    assert [name for name in MODELS if after.models[name] != before.models[name]] == ["skill", "landmarks"]
    old, new = (manifest.scoring.calibrations["hc"].scale for manifest in (before, after))
    assert new != old
    with servers.service(tmp_path, "--model-repository", repository) as server:
        best = server.clip({"pixel_size_mm": 0.4}, clip=(tmp_path / "site/clip 0/video.mp4").read_bytes()).json()[
            "best"
        ]
    assert best["head_circumference_mm"] == pytest.approx(219.8, rel=0.01)  # as the site draws it
    assert not any("Dice" in score.name for score in after.scores)
    assert all(text in result.stdout for text in ("as released", "adapted", "ASSD"))
