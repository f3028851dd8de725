import json
import locale

import pytest
import torch
from safetensors.torch import save_file
from tests.support.earlier_releases import earlier_repository
from tests.support.toy_data import write_data

from sonoguide.releases.repository import read_manifest
from sonoguide_trainer.models.guidance.guide import Guide
from sonoguide_trainer.models.landmarks.network import Segmenter
from sonoguide_trainer.models.layers import Backbone
from sonoguide_trainer.models.planes.clusters import Cluster, add_clusters, empty_statistics
from sonoguide_trainer.models.skill.network import SkillHead
from sonoguide_trainer.recipe import Recipe
from sonoguide_trainer.release.publishing import WEIGHTS


@pytest.fixture(autouse=True)
def restore_process_settings():
    """Restores two process-wide settings. Training flushes denormals, and SimpleITK changes the locale for DICOM."""
    before = locale.setlocale(locale.LC_ALL)
    yield
    locale.setlocale(locale.LC_ALL, before)
    torch.set_flush_denormal(False)


@pytest.fixture(scope="session")
def toy_data(tmp_path_factory):
    return write_data(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="session")
def repository_of_0_4_0(tmp_path_factory):
    """It has random weights in that release's layout, the toy backbone, and a recipe that needs no volume."""
    folder = earlier_repository("0.4.0", tmp_path_factory.mktemp("earlier") / "models")
    stored = json.loads((folder / "manifest.json").read_bytes())
    stored["recipe"]["volumes"] = []
    stored["recipe"]["encoder"] |= {"backbone": "test_efficientnet", "frozen_stages": 1}
    (folder / "manifest.json").write_text(json.dumps(stored))

    manifest = read_manifest(folder)
    layout = manifest.contract
    torch.manual_seed(0)
    width = layout.width("appearance", "texture")
    clusters = [Cluster(label, torch.randn(width) + torch.randn(200, width), True) for label in manifest.labels]
    segmenter = Segmenter(Backbone("test_efficientnet", pretrained=False, frozen_stages=1), layout.landmarks)
    weights = {
        "classifier": add_clusters(empty_statistics(manifest.labels, width, None), clusters).tensors(),
        "guidenet": Guide(Recipe.model_validate(manifest.recipe).guidenet.shape, layout).state_dict(),
        "landmarks": segmenter.state_dict(),
        "skill": SkillHead(layout).state_dict(),
    }
    for name, tensors in weights.items():
        save_file(tensors, manifest.model_path(folder, name).with_name(WEIGHTS))
    return folder
