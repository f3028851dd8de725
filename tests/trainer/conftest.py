import pytest
from tests.support.toy_data import write_data


@pytest.fixture(scope="session")
def toy_data(tmp_path_factory):
    return write_data(tmp_path_factory.mktemp("data"))
