"""Vector rewards, and the policies that nothing dominates."""

import json
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny import tiny
from toy_envs import bargain
from toy_simulators import Bargain

import evosweep
from evosweep.cli.main import main
from evosweep.envs import build_env, custom
from evosweep.record.front import Front, competing, entries_of, front_of, undominated
from evosweep.simulators.instances import GymnasiumInstances

CONFIG = {"pareto": "auto", "fitness": "return", "constraints": {}, "learner": {"kind": "ppo"}}
SMALL = st.integers(0, 3)


@given(st.lists(st.tuples(SMALL, SMALL, SMALL), max_size=12))
def test_undominated_are_those_than_which_none_is_better_throughout(points):
    def is_beaten(point):
        return any(x != point and all(map(int.__ge__, x, point)) for x in points)

    expected = {points.index(point) for point in points if not is_beaten(point)}
    assert sorted(undominated(np.array(points).reshape(-1, 3))) == sorted(expected)


def test_a_run_in_training_knows_the_front_of_each_generation():
    config, rng = CONFIG | {"pareto": ["return", "-a_b"]}, np.random.default_rng(0)
    front, rows = Front(config), []
    for generation in range(1, 7):
        gain, cost = rng.integers(0, 9, (2, 4)).astype(float)
        fitness = np.array([np.nan, 0, 0, 0])
        members = {"generation": [generation] * 4, "member": range(4), "fitness": fitness}
        rows.append(pd.DataFrame(members | {"return": gain, "metric.a/b": cost}))
        joined = front.add(rows[-1].to_dict("list"))
        assert joined == [entry for entry in front.after() if entry.generation == generation]
    for last in range(1, 7):
        expected = entries_of(front_of(config, pd.concat(rows[:last])))
        assert front.after(last) == expected and all(entry.member for entry in expected)


def test_by_default_a_rewards_parts_compete_or_else_the_fitness_and_what_is_constrained():
    columns = ["return", "metric.cost", "metric.speed", "metric.height"]
    parts = [f"metric.objective_{index}" for index in range(11)]
    limits = {"cost": (None, 1), "speed": (1, None), "height": (0, 1)}
    limited = CONFIG | {"constraints": {k: {"min": a, "max": b} for k, (a, b) in limits.items()}}
    assert competing(CONFIG, columns) == {}
    assert competing(limited, columns) == {"return": 1, "metric.cost": -1, "metric.speed": 1}
    assert list(competing(limited, columns + sorted(parts))) == parts
    assert competing(limited | {"pareto": []}, columns + parts) == {}


def test_a_vector_reward_becomes_its_sum_and_a_metric_for_each_part():
    env = build_env(custom.Config(suite="custom", factory=bargain(as_vector=True)).resolved())
    _, step = env.step(jax.random.key(0), 0, np.float32([0.5]))
    simulator = GymnasiumInstances(Bargain)
    _, outcome, metrics = simulator.step([0], np.float32([[0.5]]))
    assert step.reward == outcome[0, 0] == 0.25
    assert step.info == metrics == {"objective_0": 0.5, "objective_1": -0.25}


@pytest.mark.slow
@pytest.mark.parametrize(
    "env", ["toy_envs.bargain env.params.as_vector=true", "toy_simulators.Bargain"]
)
def test_searched_weights_trace_the_front_and_each_of_its_policies_loads(env, capsys):
    """With a weight w on the second part, the best action is 1 / 2w."""
    import onnxruntime

    run = evosweep.train(
        tiny("ppo", *f"env.factory={env}".split(), "scheduler=random", "champion.history=false"),
        reward={"task": 0, "objective_0": 1},
        space={"reward": {"objective_1": {"low": 1, "high": 8, "scale": "log"}}},
        learner={"lr": 0.003, "num_envs": 16, "minibatch_size": 32},
        steps_per_generation=60,
    )
    members, front = run.members, run.pareto()
    last = members[members["generation"] == 4]
    best = 0.5 / last["hp.reward.objective_1"]
    np.testing.assert_allclose(last["metric.objective_0"], best, atol=0.08)
    # Every action above 0 buys more with more, so none dominates another.
    assert len(front) == (members["metric.objective_0"] > 0).sum() > 8
    obs = np.ones(1) if "envs" in env else np.zeros(1)
    actions = [evosweep.load_policy(folder).act(obs)[0][0] for folder in front["policy"]]
    np.testing.assert_allclose(actions, front["metric.objective_0"], atol=1e-5)

    assert main(["evaluate", front["policy"].iloc[-1], "--json"]) == 0
    scored = json.loads(capsys.readouterr().out)
    assert scored["metrics"]["objective_0"] == pytest.approx(float(actions[-1]), abs=1e-5)
    exported = onnxruntime.InferenceSession(evosweep.export(front["policy"].iloc[-1], "exported"))
    assert exported.run(None, {"obs": np.float32([obs])})[0] == pytest.approx(
        scored["metrics"]["objective_0"], abs=1e-5
    )
    assert main(["report", str(run.path), "--out", "report"]) == 0
    page = Path("report/index.html").read_text()
    assert all(f"<code>policies/{Path(x).name}</code>" in page for x in front["policy"])
