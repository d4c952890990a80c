"""Training on tasks that report their parameters, in JAX and as a simulator."""

import struct

import gymnasium
import jax
import numpy as np
import pytest
from tiny import LEARNERS, drive, interrupted, job_of, results, tiny, values

import evosweep
from evosweep.cli.main import main
from evosweep.config.compose import compose
from evosweep.config.task import task_of
from evosweep.envs.playground import from_playground
from evosweep.run.prepare import resolve_here
from evosweep.simulators.simulator import using

slow = pytest.mark.slow
both_kinds = pytest.mark.parametrize("factory", ["toy_envs.dial", "toy_simulators.Dial"])


def dial(*overrides, learner="ppo", factory="toy_envs.dial"):
    means = (f"metrics.{name}=mean" for name in ("mass", "square", "left"))
    return tiny(learner, f"env.factory={factory}", *means, *overrides)


@slow
def test_training_varies_as_asked_while_all_are_scored_on_one_task():
    run = evosweep.train(
        dial("generations=3", "champion.finalists=1", "scoring.params.count=7", "scheduler=random"),
        space={"env": {"gains": {"left": {"low": -5, "high": 5}}}},
        randomize={"count": {"low": 3, "high": 4}},
        curriculum={"mass": {"easy": 0.25, "threshold": 4, "step": 0.25}},
    )
    members = run.members
    np.testing.assert_allclose(members["train.left"], members["hp.env.gains.left"], 1e-5)
    assert members["train.count"].between(6, 8, "neither").all()  # over two steps
    assert members["train.count"].nunique() > 2 and not members["train.drift"].any()
    # The return is 2 / mass, so the first two levels reach the threshold.
    assert members["curriculum.mass"].tolist() == [0] * 4 + [0.25] * 4 + [0.5] * 4
    # A quarter of a generation's episodes had begun before it, at the level of that time.
    levels = 0.75 * members["curriculum.mass"] + 0.25 * members["curriculum.mass"].shift(4).fillna(
        0
    )
    np.testing.assert_allclose(members["train.mass"], 0.25 + 0.75 * levels)
    scored = members[["fitness", "metric.mass", "metric.left", "metric.count"]].drop_duplicates()
    assert scored.to_numpy().tolist() == [[2, 1, 3, 14]]
    assert run.schedule()["curriculum.mass"].is_monotonic_increasing


@slow
@pytest.mark.parametrize("learner", LEARNERS)
def test_every_learner_trains_on_its_members_task_and_a_new_value_compiles_nothing(learner):
    searched = "space.env.mass={low:1,high:9}", "population=4", "scheduler=pbt"
    job = job_of(dial(*searched, learner=learner))
    state = None
    for generation, masses in enumerate(([1, 2, 3, 4], [8, 7, 6, 5])):
        hp = values(job, **{"env.mass": masses})
        state, _ = drive(job, hp, 1, state, first=2 * generation + 1)  # to end older episodes
        with jax.no_tracing():
            state, [outcome] = drive(job, hp, 1, state, first=2 * generation + 2)
        outcome = jax.device_get(outcome)
        np.testing.assert_allclose(outcome.metrics["task.mass"].result(), masses)
        assert (outcome.episodes.metrics["mass"] == 1).all()


@slow
@both_kinds
def test_each_episode_draws_anew_in_training_and_by_default_in_scoring(factory, capsys):
    asked = dial("randomize.mass={low:1,high:3}", "eval.episodes=600", factory=factory)
    run = evosweep.train(asked, generations=2)
    uniform = {"mass": pytest.approx(2, abs=0.08), "square": pytest.approx(13 / 3, abs=0.3)}
    for scored in (run.summary["champion"], evosweep.evaluate(run)):
        assert {name: scored["metrics"][name] for name in uniform} == uniform
    members = run.members
    assert (members.groupby("generation")["metric.mass"].nunique() == 1).all()
    assert (members["train.square"] - members["train.mass"] ** 2 > 0.05).all()  # a variance
    assert main(["evaluate", str(run.path), "--episodes", "2", "--params", "mass=5"]) == 0
    assert "square 25" in capsys.readouterr().out

    plain = evosweep.train(asked, generations=1, scoring={"randomize": False}).members
    assert set(plain["metric.mass"]) == {1} and (plain["train.mass"] > 1.3).all()


@slow
@both_kinds
def test_a_run_with_all_three_resumes_exactly(factory):
    left, other = ("left", "unused") if "simulators" in factory else ("gains.left", "count")
    asked = dial(
        *(f"space.env.{left}={{low:1,high:5}}", f"randomize.{other}={{low:1,high:3}}"),
        *("randomize.mass={low:1,high:2}", "generations=6", "checkpoint.every=1"),
        "curriculum.mass={easy:0.5,metric:left,threshold:3,step:0.25}",
        factory=factory,
    )
    whole = evosweep.train(asked, run_dir="whole")
    members = whole.members.set_index(["generation", "member"])
    later = members.drop(1)
    parents = members.loc[
        list(zip(later.reset_index()["generation"] - 1, later["parent"], strict=True))
    ]
    earned = parents["curriculum.mass"] + 0.25 * (parents["train.left"] >= 3)
    assert later["curriculum.mass"].tolist() == earned.clip(upper=1).tolist()
    assert members.loc[3, "curriculum.mass"].nunique() > 1
    assert (later["parent"] != later.reset_index()["member"].to_numpy()).any()

    resumed = interrupted([*asked, "run_dir=parts"], after=3)
    assert results(resumed.path) == results(whole.path)
    assert resumed.manifest["attempts"][-1]["exact"]


@slow
def test_a_schedule_follows_the_budget_of_a_lone_member_and_is_plotted():
    lone = "population=1", "scheduler=branching", "generations=null", "stop.env_steps=1200"
    run = evosweep.train(dial(*lone, "curriculum.mass={easy:3,until:0.5}"))
    members = run.members
    before = members["env_steps"].shift(fill_value=0)
    np.testing.assert_allclose(members["curriculum.mass"], np.minimum(before / 600, 1))
    assert members["train.mass"].is_monotonic_decreasing and members["train.mass"].iloc[-1] == 1
    [line] = run.plot("curriculum").axes[0].lines
    np.testing.assert_allclose(line.get_ydata(), members["curriculum.mass"])


@slow
def test_the_default_scheduler_holds_no_trial_before_the_task_is_hard():
    """The score never changes, which otherwise leads to one at once."""
    asked = dial("scheduler=branching", "generations=40")

    def first_trial(*overrides):
        sizes = evosweep.train([*asked, *overrides]).members.groupby("generation").size()
        return sizes[sizes > 1].index[0]

    assert first_trial() < 10 and first_trial("curriculum.mass={easy:3,until:0.4}") > 16


@slow
@both_kinds
def test_a_fork_keeps_the_levels_and_may_begin_or_end_any_variation(factory):
    left = "left" if "simulators" in factory else "gains.left"
    plain = evosweep.train(dial("generations=2", factory=factory))
    searched = f"space.env.{left}={{low:4,high:5}}"
    varied = evosweep.fork(plain, [searched, "curriculum.mass={easy:5,threshold:0,step:0.25}"])
    assert main(["report", str(varied.path), "--out", "report"]) == 0
    changes = f"space.env.{left}=null", "randomize.mass={low:1,high:2}", "population=2"
    members = evosweep.fork(varied, changes).members.set_index("generation")
    levels = members["curriculum.mass"].groupby(level=0).mean()
    assert levels[2:].tolist() == [0, 0.25, 0.5, 0.75, 1, 1]
    assert members.loc[4, "train.mass"].between(4, 5).all()
    assert members.loc[3:4, "train.left"].between(4, 5).all()
    assert (members.loc[5:, "train.left"] == 3).all()


@slow
def test_a_forks_schedule_sets_out_from_the_level_that_was_reached():
    def levels(run):
        return run.members.groupby("generation")["curriculum.mass"].mean().dropna().tolist()

    plain = evosweep.train(dial("generations=2"))
    changes = ["curriculum.mass={easy:5,until:1}", "generations=6", "checkpoint.keep_every=1"]
    scheduled = evosweep.fork(plain, changes)
    assert levels(scheduled) == pytest.approx([0, 0.25, 0.5, 0.75])
    faster = evosweep.fork(scheduled, ["curriculum.mass.until=0.5"], generation=4)
    assert levels(faster) == pytest.approx([0, 0.25, 0.25, 1])


@slow
def test_a_replay_trains_on_the_champions_tasks():
    run = evosweep.train(dial("space.env.mass={low:1,high:9}", "scheduler=random"))
    replay = evosweep.train(dial("scheduler=replay", f"scheduler.run={run.path}"))
    np.testing.assert_allclose(replay.members["train.mass"], run.schedule()["hp.env.mass"][0], 1e-6)


@slow
def test_a_learner_of_ones_own_is_given_each_members_task(monkeypatch, request):
    monkeypatch.syspath_prepend(request.config.rootpath)
    run = evosweep.train(
        ["learner=custom", "learner.factory=examples.actor_critic.make", "scheduler=random"],
        env={"factory": "toy_envs.dial"},
        space={"env": {"mass": {"low": 2, "high": 4}}},
        curriculum={"count": {"easy": 0, "threshold": 0, "step": 0.5}},
        **{"population": 2, "generations": 3, "steps_per_generation": 1, "trackers": []},
    )
    members = run.members
    np.testing.assert_allclose(members["train.mass"], 2 * members["hp.env.mass"], 1e-5)
    assert members["curriculum.count"].tolist() == [0, 0, 0.5, 0.5, 1, 1]
    assert set(members["fitness"]) == {2} and evosweep.evaluate(run)["return_mean"] == 2


# The suites


def first_step(overrides, hp=None):
    """The observation after one step from the same start, with the action 1."""
    task = task_of(resolve_here(compose(overrides)).config).for_member(hp or {})

    def step(key):
        state, _ = task.reset(key)
        shape = getattr(task.action_space, "shape", ())
        return task.step(key, state, np.ones(shape, "f4" if shape else "i4"))[1]

    with using(task):
        return jax.device_get(jax.jit(step)(jax.random.key(0)))


@slow
@pytest.mark.parametrize(
    ("env", "name", "value"),
    [
        ("env=cartpole", "force_mag", 25.0),
        ("env=hopper", "ctrl_cost_weight", 0.5),
        ("env=gymnasium env.name=Pendulum-v1", "g", 3.5),
    ],
)
def test_a_members_value_does_what_the_same_param_does(env, name, value):
    searched = [*env.split(), f"space.env.{name}={{low:0.1,high:30}}"]
    varied = first_step(searched, {f"env.{name}": np.float32(value)})
    fixed, usual = first_step([*env.split(), f"env.params.{name}={value}"]), first_step(env.split())
    np.testing.assert_allclose(*(np.append(x.obs, x.reward) for x in (varied, fixed)), 1e-4, 1e-5)
    assert not np.allclose(*(np.append(x.obs, x.reward) for x in (varied, usual)))


@slow
def test_an_attribute_of_gymnasiums_own_environment_can_vary():
    asked = ["env=gymnasium", "env.name=CartPole-v1", "space.env.force_mag={low:1,high:30}"]
    usual, pushed = (first_step(asked, {"env.force_mag": np.float32(x)}).obs for x in (10, 30))
    env = gymnasium.make("CartPole-v1").unwrapped
    # The cart's acceleration is linear in the force, by the equations of Barto et al.
    per_newton = 1 / (env.total_mass - 0.75 * env.masspole)
    assert pushed[1] - usual[1] == pytest.approx(20 * per_newton * env.tau, rel=1e-2)


@slow
@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("env=jumanji env.name=Tetris-v0 randomize.num_rows={low:6,high:9}", "decide a shape"),
        ("env=cartpole_balance randomize.sim_dt={low:0.005,high:0.01}", "cannot take"),
        ("env=cartpole_balance env.randomizer=true", "none for CartpoleBalance, only for .*Go1"),
    ],
)
def test_what_a_suite_cannot_vary_is_refused(overrides, message):
    with pytest.raises(evosweep.InputError, match=message):
        resolve_here(compose(overrides.split()))


@slow
def test_a_randomizer_gives_each_episode_one_model_of_its_own():
    from mujoco_playground import registry

    def lighter_or_heavier(model, keys):
        factors = jax.vmap(lambda key: jax.random.choice(key, np.array([1.0, 3.0])))(keys)
        axes = jax.tree.map(lambda _: None, model).tree_replace({"body_mass": 0})
        return model.tree_replace({"body_mass": factors[:, None] * model.body_mass}), axes

    simulator = registry.load("CartpoleBalance", config_overrides={"impl": "jax"})
    env = from_playground(simulator, randomizer=lighter_or_heavier)

    def gains(key):
        def push(state, _):
            after, _ = env.step(key, state, np.ones(1, "f4"))
            return after, after.data.qvel[0] - state.data.qvel[0]

        return jax.lax.scan(push, env.reset(key)[0], length=4)[1]

    gained = jax.jit(jax.vmap(gains))(jax.random.split(jax.random.key(0), 16))
    shares = np.asarray(gained / gained.max()).round(1)  # the same force, on a mass or its triple
    assert set(map(tuple, shares.tolist())) == {(1,) * 4, (float(np.float32(0.3)),) * 4}


@slow
def test_playgrounds_own_randomizer_is_switched_on_and_for_scoring_off(monkeypatch, tmp_path):
    """The robot's meshes, which would have to be downloaded, are only for pictures."""
    from mujoco_playground._src import mjx_env

    corners = np.float32([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]]) / 10
    faces = (corners[[*face]].tobytes() for face in ((0, 2, 1), (0, 1, 3), (0, 3, 2), (1, 2, 3)))
    mesh = bytes(80) + struct.pack("<I", 4) + b"".join(bytes(12) + x + bytes(2) for x in faces)
    (tmp_path / "unitree_go1/assets").mkdir(parents=True)
    for name in ("trunk", "hip", "thigh", "thigh_mirror", "calf"):
        (tmp_path / f"unitree_go1/assets/{name}.stl").write_bytes(mesh)
    monkeypatch.setattr(mjx_env, "MENAGERIE_PATH", type(mjx_env.MENAGERIE_PATH)(tmp_path))

    asked = ["env=playground", "env.name=Go1JoystickFlatTerrain", "env.randomizer=true"]
    asked += ["scoring.randomize=false", "randomize.noise_config.level={low:0,high:2}"]
    task = task_of(resolve_here(compose(asked)).config)

    def masses(task):
        def total(key):
            state = task.reset(key)[0]
            return getattr(state, "inner", state).data._impl.cinert[:, -1].sum()

        return jax.jit(jax.vmap(total))(jax.random.split(jax.random.key(0), 8))

    drawn, usual = masses(task), masses(task.scored_on)
    assert np.ptp(usual) == 0 and len(set(drawn.tolist())) == 8
    assert (abs(drawn - usual) < 0.1 * usual + 1).all()  # a tenth of each link, and 1 kg of load
