"""An encoder's or a segmenter's checkpoint starts a new one, whichever version wrote it."""

import json
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from tests.support import servers

from sonoguide.errors import InvalidInput
from sonoguide.imaging import frames
from sonoguide_trainer.labels import LANDMARKS, PLANES
from sonoguide_trainer.models import checkpoints
from sonoguide_trainer.models.earlier_checkpoints import segmenter_in, start_encoder_from, start_encoder_from_graph
from sonoguide_trainer.models.encoder.network import Encoder
from sonoguide_trainer.models.landmarks.network import Segmenter, WithOpinion
from sonoguide_trainer.models.quantisation import rounded_weights
from sonoguide_trainer.recipe import Recipe
from sonoguide_trainer.release.files import Release

# The names and shapes of the weights in two checkpoints that 0.4.0 wrote. The segmenter's has rounded weights.
EARLIER = json.loads((servers.FORMATS / "work-0.4.0.json").read_bytes())
RECIPE = Recipe.model_validate(EARLIER["recipe"]).encoder


@pytest.fixture
def work(tmp_path):
    torch.manual_seed(0)
    for name, shapes in EARLIER["checkpoints"].items():
        weights = {key: torch.rand(shape) if shape else torch.tensor(7) for key, shape in shapes.items()}
        torch.save({"format": 1, "step": 1, "model": weights, "optimizer": {}}, tmp_path / name)
    return {path.name.partition("-")[0]: path for path in tmp_path.iterdir()}


def new_segmenter():
    return Segmenter(Encoder(RECIPE).backbone, LANDMARKS, PLANES)


def assert_holds_whole(network, checkpoint, new_rows):
    for name, stored in torch.load(checkpoint)["model"].items():
        name = name.replace("parametrizations.weight.original", "weight")
        found = network.state_dict()[name]
        if added := new_rows.get(name.rpartition(".")[0]):
            found = found[[row for row in range(len(found)) if row not in added]]
        assert torch.equal(found, stored), name


def test_an_encoder_takes_every_weight_of_0_4_0s(work):
    encoder = Encoder(RECIPE)
    # The thalami, thorax and heart; and the plane `profile`, the target `thorax`, `early` and `other_mode`.
    new_rows = {"decoder.output": [3, 7, 8], "answer": [10, 15, 18, 19]}
    fresh = encoder.answer.weight[new_rows["answer"]].clone()
    start_encoder_from(work["encoder"], encoder)
    assert_holds_whole(encoder, work["encoder"], new_rows)
    assert torch.equal(encoder.answer.weight[new_rows["answer"]], fresh)


def test_a_segmenter_takes_every_weight_of_0_4_0s(work):
    segmenter = new_segmenter()
    segmenter.start_from(segmenter_in(work["landmarks"], RECIPE.backbone))
    assert_holds_whole(segmenter, work["landmarks"], {"decoder.output": [3, 7, 8]})
    assert segmenter.decoder.output.bias[[3, 7, 8]].tolist() == [-4, -2, -2]


@pytest.mark.parametrize("is_rounded", [False, True])
def test_this_versions_checkpoints_open_too(tmp_path, is_rounded):
    trained = {"encoder": Encoder(RECIPE), "landmarks": WithOpinion(new_segmenter())}
    for name, network in trained.items():
        with rounded_weights(network) if is_rounded else nullcontext():
            checkpoints.save(tmp_path / f"{name}.pt", network, torch.optim.AdamW(network.parameters()), 1)
    encoder = Encoder(RECIPE)
    segmenter = new_segmenter()
    start_encoder_from(tmp_path / "encoder.pt", encoder)
    segmenter.start_from(segmenter_in(tmp_path / "landmarks.pt", RECIPE.backbone))
    assert_holds_whole(encoder, tmp_path / "encoder.pt", {})
    assert_holds_whole(WithOpinion(segmenter), tmp_path / "landmarks.pt", {})


def test_an_encoder_that_starts_from_a_release_gives_its_features_and_can_train_on(scan):
    release = Release.read(servers.REPOSITORY)
    recipe = release.recipe.encoder.model_copy(update={"pretrained": False})
    batch = torch.from_numpy(np.stack([frames.prepare(frame, recipe.size) for frame in scan.frames[::2]]))
    start_encoder_from_graph(release.graphs["encoder"], encoder := Encoder(recipe), batch)
    served = np.stack([release.encode(frame) for frame in scan.frames[::2]])[:, release.layout["appearance"]]
    for is_training in (False, True):
        found = encoder.train(is_training)(batch).features[:, encoder.layout["appearance"]].detach().numpy()
        assert np.linalg.norm(found - served) < 0.05 * np.linalg.norm(served)
    with pytest.raises(InvalidInput, match="does not fit"):
        start_encoder_from_graph(release.graphs["encoder"], Encoder(RECIPE), batch)


def test_another_stage_another_backbone_and_a_damaged_file_are_refused(work, tmp_path):
    (tmp_path / "cut.pt").write_bytes(work["encoder"].read_bytes()[:3000])
    for path, backbone in (
        (work["landmarks"], RECIPE.backbone),
        (work["encoder"], "mobilenetv2_035"),
        (tmp_path / "cut.pt", RECIPE.backbone),
    ):
        with pytest.raises(InvalidInput, match=f"{path.name} is damaged, or does not fit .* an encoder's checkpoint"):
            start_encoder_from(path, Encoder(RECIPE.model_copy(update={"backbone": backbone})))
    with pytest.raises(InvalidInput, match="a segmenter's checkpoint"):
        segmenter_in(work["encoder"], RECIPE.backbone)
