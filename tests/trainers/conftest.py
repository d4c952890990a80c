import pytest
from trainers.climbing import copy_toys


@pytest.fixture(autouse=True)
def toys(_own_working_folder):
    copy_toys()
