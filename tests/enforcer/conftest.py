import pytest

from lab.fake_node import FakeNode


@pytest.fixture
def node(tmp_path):
    return FakeNode(tmp_path)
