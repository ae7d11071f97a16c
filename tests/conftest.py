from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from lab.control_plane import ControlPlane

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("seeded")

collect_ignore = ["node"]  # they boot a guest, so they run only when named, as `make test-node` does


def pytest_configure(config):
    config.addinivalue_line("markers", "short: a node test that CI runs")
    config.addinivalue_line("markers", "cgroup(*versions): the guests that a node test runs on; without it, v2")
    config.addinivalue_line("markers", "node(**settings): what Node.configure is given before a node test")


@pytest.fixture(scope="session")
def shared_data():
    """Recorded and third-party data that is kept beside the project, not in it."""
    path = Path(__file__).parents[2] / "shared" / "data"
    if not path.is_dir():
        pytest.skip(f"{path} is absent")
    return path


@pytest.fixture(scope="session")
def control_plane():
    """A real API server with controllers. Tests share it, so each cleans up what is cluster-wide."""
    with ControlPlane(controllers=True) as plane:
        yield plane
