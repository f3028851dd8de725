import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings
from tests.support import scans, servers

import sonoguide  # noqa: F401  Switches ONNX Runtime's telemetry off before any test imports it.

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

DATA_VARIABLE = "SONOGUIDE_TEST_DATA"


def pytest_report_header():
    return "real data: yes" if DATA_VARIABLE in os.environ else f"real data: no; set {DATA_VARIABLE} to test on it"


def pytest_collection_modifyitems(items):
    """A test that uses a shared server is slow. Other slow tests carry the mark themselves."""
    for item in items:
        if {"server", "redis_url", "triton_url"} & set(item.fixturenames):
            item.add_marker("slow")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    # Real data cannot be shipped, so its absence alone is no failure.
    if report.skipped and os.environ.get("CI") and DATA_VARIABLE not in report.longrepr[-1]:
        report.outcome = "failed"
        report.longrepr = f"A skip fails in CI. {report.longrepr[-1]}"
    return report


@pytest.fixture(scope="session")
def real_data():
    if DATA_VARIABLE not in os.environ:
        pytest.skip(f"{DATA_VARIABLE} names no folder of real data")
    return Path(os.environ[DATA_VARIABLE])


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with servers.service(tmp_path_factory.mktemp("service")) as running:
        yield running


@pytest.fixture(scope="session")
def redis_url(tmp_path_factory):
    with servers.redis(tmp_path_factory.mktemp("redis"), servers.free_port()) as running:
        yield running.url


@pytest.fixture(scope="session")
def triton_url(tmp_path_factory):
    with servers.triton(tmp_path_factory.mktemp("triton"), servers.REPOSITORY) as running:
        yield running.url


@pytest.fixture(scope="session")
def scan():
    return scans.approach()
