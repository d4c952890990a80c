"""A worker sees what the script sees. Each script asks itself and a real worker the same."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

MODULES = {
    "settings": """
PATH = None
TABLE = {"pay": 1}
PLUGINS = []

def register(name):
    assert name not in PLUGINS
    PLUGINS.append(name)
""",
    "late": "PAY = 1",
    "mine": """
import abc, dataclasses, enum, functools, os, threading, types, typing
import settings
from settings import TABLE

settings.register("mine")
SUFFIX = settings.PATH.upper()
PAY, GONE, LOCK, MISSING = 1, 1, threading.Lock(), object()
GUARDED = {"lock": threading.Lock(), "inner": types.SimpleNamespace(lock=LOCK, pay=1)}
SHARED = []
HOLDER = {"shared": SHARED}
_pay, _process, _connection = 1, None, None

class Colour(enum.Enum):
    RED = 1

class Point(typing.NamedTuple):
    x: int = 0

@dataclasses.dataclass(frozen=True, slots=True)
class Options:
    pay: int = 1

OPTIONS = Options()

class World(abc.ABC):
    pay = 1

    class Inner:
        pay = 1

    def earn(self):
        return 1

    @staticmethod
    def bonus():
        return 1

    @property
    def twice(self):
        return 2 * self.pay

    @functools.cached_property
    def kind(self):
        return super().__repr__() in {"a", "b", "c"}

def pay(value=MISSING):
    with LOCK:
        return PAY if value is MISSING else 0

def wage():
    return 1

def untouched(shared=SHARED):
    return shared

FUNCTIONS = [untouched]

def set_pay(value):
    global _pay
    _pay = value

def connect():
    global _process, _connection
    if _process is None:
        _process, _connection = os.getpid(), threading.Lock()
    return _process == os.getpid() and _connection is not None

def pay_of(name):
    return __import__(name).PAY

def write_through_alias():
    TABLE["written"] = 7
    return settings.TABLE["written"]
""",
    "serving_answers": """
from evosweep.plugins import shipping

class Answers:
    def __init__(self, parcel):
        self.ask = shipping.unpack(parcel)
""",
}
ASKING = """
import json, os
from functools import partial
from evosweep.core.errors import InputError
from evosweep.plugins import shipping
from evosweep.workers.local import LocalWorker
from evosweep.workers.shares import Share
from serving_answers import Answers

worker = LocalWorker(partial(Answers, shipping.pack(ask, {})), Share(), {"PYTHONPATH": os.getcwd()})
try:
    worker.wait_until_ready()
    print(json.dumps([ask(), worker.call("ask")]))
except InputError as error:
    print(json.dumps([None, str(error)]))
finally:
    worker.close()
"""
CHANGING = """
import dataclasses, functools, pickle
import settings
settings.PATH = "data"
import late, mine

mine.PAY = late.PAY = mine.World.pay = mine.World.Inner.pay = 100
mine.TABLE["pay"] = mine.GUARDED["inner"].pay = 100
mine.OPTIONS = mine.Options(100)
mine.World.earn = lambda self: self.pay
mine.World.bonus = staticmethod(lambda: 100)
mine.set_pay(100)
mine.connect()
del mine.GONE

def wrapped(function, factor):
    return functools.wraps(function)(lambda: factor * function())

mine.pay, mine.wage = wrapped(mine.pay, 1), wrapped(mine.wage, 100)

class Model:
    @dataclasses.dataclass
    class Layer:
        pay: int

def activation():
    return 100

class Patch:
    pay = 100

mine.PATCH = Patch()

def again(thing):
    return pickle.loads(pickle.dumps(thing))

def ask():
    world = mine.World()
    return {
        "a global": mine.PAY,
        "of a module that a function imports": mine.pay_of("late"),
        "set by a function": mine._pay,
        "class attributes": [world.pay, world.twice, world.Inner.pay],
        "methods": [world.earn(), world.bonus()],
        "wrapped functions": [mine.pay(), mine.wage()],
        "changed in place": [mine.TABLE["pay"], mine.write_through_alias()],
        "beside a lock": mine.GUARDED["inner"].pay,
        "an instance": mine.OPTIONS == mine.Options(100),
        "deleted": hasattr(mine, "GONE"),
        "needed by an import": mine.SUFFIX,
        "filled by an import": settings.PLUGINS,
        "set up in each process": mine.connect(),
        "left as it was": [
            mine.untouched() is mine.SHARED is mine.HOLDER["shared"],
            mine.FUNCTIONS[0] is mine.untouched,
            again(mine.Colour.RED) is mine.Colour(1),
        ],
        "pickled": [again(Model.Layer(100)).pay, again(activation)(), again(mine.PATCH).pay],
    }
"""


def answers(script):
    for name, text in MODULES.items():
        Path(f"{name}.py").write_text(text)
    Path("script.py").write_text(script + ASKING)
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert not done.stderr
    return json.loads(done.stdout)


def test_a_worker_sees_what_the_script_did_to_its_modules():
    own, workers = answers(CHANGING)
    assert workers == own and own["wrapped functions"] == [100, 100]


def test_a_worker_runs_the_code_that_the_script_imported_before_an_edit():
    script = """
import pathlib, settings
pathlib.Path("settings.py").write_text(open("settings.py").read().replace("(name)\\n", "(0)\\n"))
def ask():
    settings.register("a")
    return settings.PLUGINS
"""
    assert answers(script) == [["a"], ["a"]]


def test_a_replaced_global_that_cannot_be_sent_is_named():
    script = "import late\nlate.PAY = (x for x in [1])\nask = lambda: late.PAY and 1\n"
    assert "late.PAY holds a generator, which cannot be sent" in answers(script)[1]


@pytest.mark.parametrize("imported", ["import gymnasium", "pass"])
def test_a_worker_knows_the_ids_that_the_script_registered(imported):
    script = f"""
import pathlib
pathlib.Path("worlds.py").write_text('''
import gymnasium
class World(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)
    def __init__(self, pay=1):
        self.pay = pay
gymnasium.register("Theirs-v0", World)
gymnasium.register("Named-v0", "worlds:World")
''')
with open("serving_answers.py", "a") as file:
    file.write("{imported}")
import gymnasium, worlds

class Own(worlds.World):
    pass

gymnasium.register("Own-v0", Own, kwargs={{"pay": 2}})
gymnasium.register("Short-v0", gymnasium.spec("CartPole-v1").entry_point, max_episode_steps=3)
gymnasium.spec("Named-v0").kwargs["pay"] = 4

def ask():
    import gymnasium
    pays = [gymnasium.make(name).unwrapped.pay for name in ("Theirs-v0", "Own-v0", "Named-v0")]
    return [*pays, gymnasium.make("Short-v0").spec.max_episode_steps]
"""
    assert answers(script) == [[1, 2, 4, 3]] * 2
