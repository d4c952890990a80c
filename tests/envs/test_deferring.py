import sys

import pytest

from evosweep.envs._deferring import import_without


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "slow_to_load.py").write_text("ANSWER = 42\n")
    yield (tmp_path / "its_user.py").write_text
    for name in ("slow_to_load", "its_user"):
        sys.modules.pop(name, None)


def test_a_slow_module_is_loaded_at_its_first_use(write):
    write("import slow_to_load as slow\ndef ask(): return slow.ANSWER\n")
    user = import_without("its_user", "slow_to_load")
    assert "slow_to_load" not in sys.modules
    assert user.ask() == 42
    assert sys.modules["slow_to_load"].ANSWER == 42


def test_a_package_may_use_it_while_it_loads(write):
    write("from slow_to_load import ANSWER\n")
    assert import_without("its_user", "slow_to_load").ANSWER == 42
    assert sys.modules["slow_to_load"].__file__.endswith("slow_to_load.py")


def test_a_failed_import_leaves_no_stand_in_behind(write):
    write("import slow_to_load\n1 / 0\n")
    with pytest.raises(ZeroDivisionError):
        import_without("its_user", "slow_to_load")
    assert "slow_to_load" not in sys.modules
