"""Which edits of the user's code change its hash."""

import ast
import csv
import functools
import importlib
import json
import runpy
import shutil
import sys
import time
import tomllib
from pathlib import Path
from types import ModuleType

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evosweep import process
from evosweep.core.digests import digest_of_value, outline
from evosweep.plugins import sources, syntax

PLAIN = "def f(x, k=2):\n    if x:\n        return g(x, 'a', y=1.5)\n    return [k, None]\n"
SAME = [
    ("def f", '"""A module."""\n# A note\n\n\ndef f'),
    ("    if x", '    """A function."""\n    if x'),
    ("if x:", "if (\n        x\n    ):  # why"),
    ("g(x, 'a', y=1.5)", 'g(\n  x,\n  "a",\n  y=15e-1,\n)'),
    ("    return [", "    pass\n    return ["),
]
OTHER = [("k=2", "k=2.0"), ("'a'", "'a '"), ("y=", "z="), ("None", "0"), ("if x", "if not x")]


def of_file(source):
    (file := Path(f"module{abs(hash(source))}.py").absolute()).write_text(source)
    return file, syntax.of_file(file)


def hashes(source, **names):
    """Of the file, and of its object `f`."""
    file, whole = of_file(source)
    return whole, syntax.of_object(runpy.run_path(file, {"functools": functools, **names})["f"])


@given(st.sets(st.sampled_from(SAME)), st.sampled_from(OTHER))
def test_comments_docstrings_and_layout_change_no_hash_and_code_changes_both(same, other):
    source = PLAIN
    for edit in sorted(same, key=SAME.index):
        assert edit[0] in source
        source = source.replace(*edit)
    assert hashes(source) == hashes(PLAIN)
    assert not set(hashes(PLAIN.replace(*other))) & set(hashes(PLAIN))


@pytest.mark.parametrize(
    "source",
    [
        "def f(x): return x * K",
        "def f(x, k=K): return x * k",
        "def make(k):\n def f(x): return x * k\n return f\nf = make(K)",
        "f = functools.partial(lambda k, x: k * x, k=(0, K))",
        "class f:\n limit = K",
        "class Base:\n def m(s): return K\nclass f(Base): pass",
        "class C:\n def __call__(s): return s.k\nf = C()\nf.k = K",
        "class C:\n def m(s): return s.k\nc = C()\nc.k = K\nf = c.m",
    ],
)
def test_objects_of_one_file_are_told_apart_by_the_values_that_they_name(source):
    assert hashes(source, K=1)[1] == hashes(source, K=1, other=2)[1] != hashes(source, K=2)[1]


def test_a_list_that_a_callback_fills_is_not_part_of_it():
    source = "def f(x): log.append(x)"
    assert hashes(source, log=[]) == hashes(source, log=[1])
    empty, filled = (functools.partial(list.append, log) for log in ([], [1]))
    assert syntax.of_callback(empty) == syntax.of_callback(filled)


def test_cells_that_all_lead_to_each_other_are_hashed_to_an_end():
    source = "def f(): return cells"
    cells = [{"pay": 1} for _ in range(2000)]
    for number, cell in enumerate(cells):
        cell["next"] = cells[number - 1], cells[number - 2]
    before = hashes(source, cells=cells)
    cells[1000]["pay"] = 2
    assert hashes(source, cells=cells) != before


def test_a_script_s_settings_are_left_to_the_config_but_not_its_code():
    def of(call):
        return of_file(f"import evosweep\nrun = {call}")[1]

    first = of("evosweep.train(env=lambda: Maze(1), learner='ppo', generations=10)")
    assert first == of("evosweep.train(env=lambda: Maze(1), learner='ppo', generations=20)")
    assert first == of("evosweep.resume('run', env=lambda: Maze(1))")
    assert first != of("evosweep.train(env=lambda: Maze(2), learner='ppo', generations=10)")
    assert of("model.train(epochs=1)") != of("model.train(epochs=2)")


@pytest.mark.parametrize(
    "source",
    [
        "def f(): return [K for _ in range(2)]",
        "def f(k=K, render=None): return k",
        "def f(*, k=K): return k",
        "settings = {'k': [K]}\nf = lambda: make(**settings)",
        "settings = {'k': K}\nf = lambda settings=settings: make(**settings)",
        "import argparse\nargs = argparse.Namespace(k=K)\nf = lambda: make(args.k)",
        "import numpy\nk = numpy.float32(K)\nf = lambda: make(k)",
        "def a(): ...\ndef b(): ...\nreward = [a, b][K - 1]\nf = lambda: make(reward)",
        "f = functools.partial(lambda **k: k, sizes=[K])",
        "f = functools.partial(lambda **k: k, **{'ab'[K - 1]: 0})",
        "import jax\nf = jax.jit(lambda x: K * x)",
        "import contextlib\nclass f:\n @contextlib.contextmanager\n def m(s): yield K",
        "class f:\n @staticmethod\n def m(): return K",
        "class f:\n @property\n def m(s): return K",
        "import dataclasses\n@dataclasses.dataclass\nclass C:\n def m(s): return K\nf = C()",
    ],
)
def test_values_count_however_they_are_held_and_functions_however_they_are_decorated(source):
    assert hashes(source, K=1)[1] == hashes(source, K=1)[1] != hashes(source, K=2)[1]


@pytest.mark.parametrize(
    "source",
    [
        "def f(report): return report.K",
        "def f():\n global K\n K += 1",
        "log = {'a': [K]}\ndef f(x):\n log[x].append(x)\n plot(log)",
        "import argparse\nargs = argparse.Namespace(a=0, generations=K)\nf = lambda: make(args.a)",
    ],
)
def test_what_a_function_changes_or_never_reads_is_not_part_of_it(source):
    assert hashes(source, K=1)[1] == hashes(source, K=2)[1]


def test_a_callback_may_name_a_variable_that_has_no_value_yet():
    def callback(report):
        return later

    before = syntax.of_object(callback)
    later = None
    assert syntax.of_object(callback) == before


def test_an_object_is_the_same_once_its_project_has_moved():
    source = "DATA = __file__.replace('task.py', 'a.csv')\ndef f(): return __file__, DATA"

    def at(folder, source):
        (file := Path(folder, "task.py").absolute()).parent.mkdir()
        file.write_text(source)
        return syntax.of_object(runpy.run_path(str(file))["f"])

    assert at("here", source) == at("there", source) != at("other", source.replace("a.c", "b.c"))


def test_a_notebook_s_object_has_the_functions_and_classes_that_it_names(monkeypatch):
    def of(cell):
        monkeypatch.setitem(sys.modules, "__main__", main := ModuleType("__main__"))
        exec(compile(cell, of_file(cell)[0], "exec"), vars(main))
        return syntax.of_object(main.make)

    cell = (
        "def pay(n): return pay(n - 1) if n else 1\n"
        "class Maze:\n def step(self): return pay(3), Maze\n"
        "def make(): return Maze()\n"
        "def plot(): return 'red'\n"
    )
    assert of(cell) == of(cell.replace("red", "blue")) != of(cell.replace("else 1", "else 2"))


def test_a_module_that_was_edited_but_not_loaded_again_passes_for_neither_text(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    (file := Path("edited.py").absolute()).write_text("PAY = 1")
    monkeypatch.setitem(sys.modules, "edited", module := importlib.import_module("edited"))
    before = syntax.of_module("edited", file)
    file.write_text("PAY = 20")
    assert syntax.of_module("edited", file) not in (before, syntax.of_file(file))
    importlib.reload(module)
    assert syntax.of_module("edited", file) == syntax.of_file(file)


def test_nor_does_one_that_was_edited_before_it_was_first_looked_at(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    (file := Path("early.py").absolute()).write_text("PAY = 1")
    monkeypatch.setitem(sys.modules, "early", module := importlib.import_module("early"))
    time.sleep(0.02)  # for the clock of the file system
    file.write_text("PAY = 20")
    assert syntax.of_module("early", file) != syntax.of_file(file)
    importlib.reload(module)
    assert syntax.of_module("early", file) == syntax.of_file(file)


def test_namesakes_from_two_modules_and_the_singletons_of_a_match_are_told_apart():
    for one, other in ((json.loads, tomllib.loads), (csv.Error, shutil.Error)):
        assert digest_of_value([one]) != digest_of_value([other])
    cases = (ast.parse(f"match x:\n case {value}: y()") for value in ("None", "False"))
    assert outline(next(cases)) != outline(next(cases))


def test_a_script_that_is_run_as_a_module_has_its_relative_imports_even_a_draft(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    Path("project").mkdir()
    Path("project/main.py").write_text("def later():\n from . import draft")
    (draft := Path("project/draft.py").absolute()).write_text("def (")
    monkeypatch.setitem(sys.modules, "__main__", script := ModuleType("__main__"))
    monkeypatch.setattr(process, "is_command", lambda: False)
    script.__file__, script.__package__ = "project/main.py", "project"
    assert sources.script_files()["project.draft"] == draft
    before = syntax.of_file(draft)
    draft.write_text("def f(")
    assert syntax.of_file(draft) != before
