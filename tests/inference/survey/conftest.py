import runpy
from types import SimpleNamespace

import pytest


@pytest.fixture(scope="session")
def simulator(repository):
    """The benchmarks' flight simulator, whose geometry is independent of the package's."""
    return SimpleNamespace(**runpy.run_path(str(repository / "benchmarks" / "simulated_flight.py")))
