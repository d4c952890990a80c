import logging
import shutil
import socket

import pytest

from evosweep.process import variables
from evosweep.trackers.backends.mlflow.store import connect


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    root = tmp_path_factory.mktemp("empty")
    with variables(DVC_ROOT=str(root)), connect():
        return root / "mlflow.db"


@pytest.fixture
def store(empty_database, tmp_path):
    """Saves the second that making the schema takes."""
    shutil.copy(empty_database, tmp_path)


@pytest.fixture
def without_figures(monkeypatch):
    """Saves the time that drawing takes, in a test that looks at none."""
    monkeypatch.setattr("evosweep.trackers.subjects.distributions", lambda run: {})


@pytest.fixture
def port():
    """A socket of ours that refuses connections. After `listen` it takes them and never answers."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound


@pytest.fixture(autouse=True)
def _log_as_a_library(monkeypatch):
    """The command line takes the package's log for itself, where `caplog` would miss it."""
    logger = logging.getLogger("evosweep")
    monkeypatch.setattr(logger, "handlers", [])
    monkeypatch.setattr(logger, "propagate", True)
