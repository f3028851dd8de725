import pytest
import torch
from accelerate import Accelerator
from rich.console import Console
from torch import nn

from sonoguide.errors import InvalidInput
from sonoguide_trainer.keys import Key
from sonoguide_trainer.models import runner
from sonoguide_trainer.models.runner import Runner
from sonoguide_trainer.recipe import Schedule


class Interrupted(Exception):
    pass


def runner_in(folder, seed=0):
    return Runner(folder, seed, Accelerator(cpu=True), Console(quiet=True))


def fitted(folder, *, seed=0, data="data", batches=99):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(0.5), nn.Linear(8, 1))
    drawn = []

    def draw(rng, count):
        if len(drawn) == batches:
            raise Interrupted
        drawn.append(torch.from_numpy(rng.normal(size=(count, 3))).float())
        return drawn[-1]

    def losses(network, batch):
        return {"error": (network(batch)[:, 0] - batch.sum(1)).square().mean()}

    runner_in(folder, seed).fit(
        "toy", Key("features", data), model, Schedule(steps=8, batch_size=4, learning_rate=0.1), draw, losses
    )
    return nn.utils.parameters_to_vector(model.parameters()).tolist(), len(drawn)


@pytest.mark.slow
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "_CHECKPOINT_SECONDS", 0)
    unbroken, _ = fitted(tmp_path / "unbroken")
    with pytest.raises(Interrupted):
        fitted(tmp_path / "broken", batches=3)
    assert fitted(tmp_path / "broken") == (unbroken, 5)
    assert fitted(tmp_path / "broken", data="other data") == (unbroken, 8)
    assert fitted(tmp_path / "reseeded", seed=1)[0] != unbroken


@pytest.mark.parametrize("kept_bytes", [0, 10, 3000])
def test_a_damaged_checkpoint_is_named_and_kept(tmp_path, kept_bytes):
    fitted(tmp_path)
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:kept_bytes])
    with pytest.raises(InvalidInput, match=f"{path.name} is damaged"):
        fitted(tmp_path)
    assert path.stat().st_size == kept_bytes


def test_collected_rows_are_made_once(tmp_path):
    first = runner_in(tmp_path).collect("rows", Key("features"), 9, lambda rng: {"x": rng.random(2)})
    again = runner_in(tmp_path).collect("rows", Key("features"), 9, lambda _: pytest.fail("made again"))
    assert torch.equal(first["x"], again["x"])
    assert len(first["x"].unique()) == 18
