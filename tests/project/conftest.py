import pytest
from tests.support import servers

from sonoguide.releases.repository import read_graphs, read_manifest
from sonoguide_trainer.evaluation.served import ServedRelease


@pytest.fixture(scope="module")
def served():
    manifest = read_manifest(servers.REPOSITORY)
    return ServedRelease(manifest, read_graphs(servers.REPOSITORY, manifest))
