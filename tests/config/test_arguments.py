"""Arguments from Python arrive as they were given, and their record is true to them."""

import enum
import functools
import importlib
import json
import runpy
import subprocess
import sys
import threading
from http import HTTPStatus
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toy_learners
from hypothesis import given
from hypothesis import strategies as st
from toy_learners import ADDING

import evosweep
from evosweep.config.overrides import compose_with
from evosweep.config.resolve import resolve
from evosweep.core.arguments import Arguments, record_of

REBUILT = {
    "shape": (3, (4,)),
    "by_number": {1: "a", 2: ["b", ()]},
    "dotted": {"a.b": 1, "a": {"b": 2}},
    "empty": {},
    "path": Path("data/é"),
    "texts": ["${seed}", "\\${oc.env:HOME}", "${oc.env:HOME}", "???", "!python 1", "${"],
    "digits": "007",
    "endless": float("inf"),
    "small": np.arange(6, dtype=np.int8).reshape(2, 3),
    "on_device": jnp.array([0.1, 0.2]),
    "scalar": np.float32(0.1),
    "named": [HTTPStatus.OK, dict, jax.nn.relu, jnp.bfloat16],
}
UNUSED = [text for text in ADDING if not text.startswith("learner")]


@pytest.fixture(autouse=True)
def _own_state_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


def stored(values):
    return Arguments(json.loads(json.dumps(Arguments.from_python(values).record, allow_nan=False)))


@pytest.mark.parametrize("section", ["env", "learner", "scheduler"])
def test_the_factory_gets_the_very_objects(section):
    given = REBUILT | {"lock": threading.Lock(), "log": [], "function": lambda x: x}

    class Called(Exception):
        pass

    def factory(digits=1, **params):
        raise Called(params | {"digits": digits})

    with pytest.raises(Called) as called:
        evosweep.train(**{section: {"factory": factory, "params": given}})
    arrived = called.value.args[0]
    assert arrived.keys() == given.keys() and all(arrived[name] is given[name] for name in given)


def test_a_stored_config_gives_them_back_and_resolves_to_itself():
    arrived = []

    def factory(**params):
        arrived.append(repr(params))
        return toy_learners.adding()

    # As it is loaded now, since another test's factory may have had the module imported anew.
    given = REBUILT | {"own": importlib.import_module("tiny").values}
    first = resolve(compose_with(UNUSED, {"learner": {"factory": factory, "params": given}}))
    config = json.loads(json.dumps(first.as_dict()))
    arrived.clear()
    again = resolve(config | {"learner": config["learner"] | {"factory": factory}})
    assert set(arrived) == {repr(given)} and again.as_dict() == config


_KEYS = st.text(max_size=3) | st.integers() | st.tuples(st.integers())
_LEAVES = st.none() | st.booleans() | st.floats() | st.binary() | st.complex_numbers() | _KEYS


@given(
    st.recursive(
        _LEAVES | st.sampled_from(REBUILT["texts"]),
        lambda parts: st.lists(parts) | st.tuples(parts, parts) | st.dictionaries(_KEYS, parts),
        max_leaves=8,
    )
)
def test_plain_data_is_rebuilt_as_it_was(value):
    assert repr(stored({"x": value})["x"]) == repr(value)


def test_they_change_a_preset_s_entries_and_can_be_referred_to():
    Path("conf/env").mkdir(parents=True)
    params = "{walls: {a: 1, b: 2}, size: '???', copy: '${.size}'}"
    Path("conf/env/maze.yaml").write_text(f"{{suite: custom, factory: a.b, params: {params}}}")
    env = {"name": "maze", "params": {"walls": {"a": (1,)}, "size": (3, 4)}}
    expected = {"walls": {"a": (1,), "b": 2}, "size": (3, 4), "copy": (3, 4)}
    assert dict(compose_with([], {"env": env})["env"]["params"]) == expected


class Cell:
    def __init__(self, pay):
        self.pay, self.lock, self.neighbours = pay, threading.Lock(), set()


def test_different_arguments_have_different_records_and_equal_ones_the_same():
    def values():
        level = enum.Enum("Level", "EASY HARD")
        cells = [Cell(0) for _ in range(36)]
        for cell in cells:
            cell.neighbours = set(cells) - {cell}
        return [
            *([1, 2], (1, 2), {1, 2}, range(1, 3), np.array([1, 2]), np.array([1.0, 2.0])),
            *(np.eye(99), np.eye(99)[::-1], jnp.eye(99), jnp.eye(99) * 2, jax.random.key(0)),
            *(jax.random.key(1), {1: 2}, {"1": 2}, {}, "a", Path("a"), level.EASY, level.HARD),
            *(Cell(1), Cell(2), cells[0], lambda x: x + 1, lambda x: x + 2),
            *(functools.partial(max, 1), functools.partial(max, 2), functools.partial(min, 2)),
        ]

    first, second = ([json.dumps(record_of(x)) for x in values()] for _ in range(2))
    assert first == second and len(set(first)) == len(first)


def test_a_function_counts_as_its_syntax_even_among_others_on_its_line():
    def records(text):
        (file := Path(f"functions{len(text)}.py").absolute()).write_text(text)
        return [record_of(function) for function in runpy.run_path(file)["made"]]

    first = records("made = lambda x: x + 1, lambda x: x - 1, lambda: 1, lambda: lambda: 1")
    assert len(set(first)) == 4
    assert records("made = (\n lambda x: (x\n - 1),  # less\n lambda: 1,\n)") == first[1:3]


def test_a_record_is_the_same_in_another_process():
    code = (
        "from evosweep.core.arguments import record_of\n"
        "class Own:\n  def __init__(self): self.x = {'a', 'b', 'c', 'd'}, Own, lambda: Own\n"
        "print(record_of([Own(), Own, {'a', 'b', 'c', 'd'}, object()]))"
    )
    command = [sys.executable, "-c", code]
    assert len({subprocess.check_output(command, env={"PYTHONHASHSEED": n}) for n in "12"}) == 1


@pytest.mark.slow
def test_what_cannot_be_rebuilt_is_asked_for_again():
    def factory(table=None):
        return toy_learners.adding(peak=float(table.max()))

    table = np.full(999, 0.25)
    run = evosweep.train(UNUSED, learner={"factory": factory, "params": {"table": table}})
    assert evosweep.evaluate(run)["return_mean"] == 0.25
    with pytest.raises(evosweep.InputError, match=r"learner\.params: .*table .*cannot be rebuilt"):
        evosweep.evaluate(run.path, learner=factory)
    bound = functools.partial(factory, table=table)
    assert evosweep.evaluate(run.path, learner=bound)["return_mean"] == 0.25


def test_a_network_s_arguments_must_fit_into_its_stored_policy():
    learner = {"network": "toy_networks.Residual", "network_params": {"width": lambda: 3}}
    with pytest.raises(evosweep.InputError, match=r"network_params\.width: a stored policy"):
        evosweep.train(learner=learner)


@pytest.mark.parametrize("text", ["print(1)", "1 +", "(1).real", "array([1], 'O')", "x"])
def test_an_expression_is_never_run(text, capsys):
    with pytest.raises(evosweep.InputError):
        Arguments({"x": f"!python {text}"})["x"]
    assert not capsys.readouterr().out
