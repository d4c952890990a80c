import pytest
from clusters.machines import Machine, start_slurm
from sweeps.commands import toy  # noqa: F401


@pytest.fixture
def machine():
    with Machine() as made:
        yield made


@pytest.fixture
def slurm(machine):
    start_slurm(machine)
    return machine
