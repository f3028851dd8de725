import pytest
from tests.support import igtl


@pytest.fixture(scope="session")
def peer_program(tmp_path_factory):
    return igtl.compile_peer(tmp_path_factory.mktemp("igtl"))


@pytest.fixture
async def peer(peer_program):
    async with igtl.peer(peer_program) as running:
        yield running
