"""Which edits of the user's code change its hash."""

import functools
import runpy
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evosweep.plugins import syntax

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


def test_a_script_s_settings_are_left_to_the_config_but_not_its_code():
    def of(call):
        return of_file(f"import evosweep\nrun = {call}")[1]

    first = of("evosweep.train(env=lambda: Maze(1), learner='ppo', generations=10)")
    assert first == of("evosweep.train(env=lambda: Maze(1), learner='ppo', generations=20)")
    assert first == of("evosweep.resume('run', env=lambda: Maze(1))")
    assert first != of("evosweep.train(env=lambda: Maze(2), learner='ppo', generations=10)")
    assert of("model.train(epochs=1)") != of("model.train(epochs=2)")
