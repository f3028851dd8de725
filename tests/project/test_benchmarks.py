"""The benchmark still drives the service. No speed is asserted."""

from types import SimpleNamespace

import pytest
from benchmarks import report
from benchmarks.bare import bare_cost
from benchmarks.inputs import Inputs
from benchmarks.load import trial
from benchmarks.stacks import started
from benchmarks.workload import Workload

pytestmark = pytest.mark.slow


async def test_a_trial_gets_advice_and_is_reported(real_data, tmp_path):
    workload = Workload(real_data)
    with started("grpc", tmp_path, cores=2) as stack:
        found = await trial(stack, workload, sessions=2, seconds=3)
    assert found.cpu_ms > 0
    assert found.advised > 0.5
    row = report.Row(stack.ready_seconds, found, [found], [])
    cost = bare_cost(workload.jpegs, steps=3)
    table = report.write(report.Results(report.machine(), cost, cost, {"grpc": row}, None), tmp_path)
    assert f"| {found.p50_ms:.1f}, {found.p99_ms:.1f} |" in table
    assert (tmp_path / "performance.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("theirs", "verdict"),
    [
        ([3, 3, 3, 3, 2.2], "1.50 (1.10 to 1.50): we lead"),
        ([3, 3, 3, 3, 1.8], "1.50 (0.90 to 1.50): level"),
        ([1, 1, 1, 1, 1.8], "0.50 (0.50 to 0.90): we lose"),
        ([3, 3], "1.50 (1.50 to 1.50)"),
    ],
)
def test_a_lead_is_claimed_only_if_five_rounds_agree(theirs, verdict):
    assert report.compared(*([SimpleNamespace(cpu_ms=ms) for ms in each] for each in (theirs, [2] * 5))) == verdict


def test_the_features_inputs_are_ones_that_the_service_takes(real_data, server, tmp_path):
    inputs = Inputs.write(tmp_path, real_data, Workload(real_data))
    assert len(server.clip(clip=inputs.short_cine.read_bytes(), imu=inputs.long_imu.read_bytes()).json()["steps"]) == 18
