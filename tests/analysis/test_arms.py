import pytest
from analysis.records import LR, config
from hypothesis import given
from hypothesis import strategies as st

from evosweep.analysis.arms import arm_labels, environment_labels, natural_order


def labels(*configs):
    return arm_labels(configs, environment_labels(configs))


def replay(seed, source, lr):
    return config(seed, scheduler={"name": "replay", "run": source, "schedule": {"lr": [lr]}})


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"study": "other"},
        {"run_dir": "elsewhere"},
        {"devices": 2, "devices_per_member": 2},
        {"checkpoint": {"every": 3}},
        {"trackers": ["wandb"], "wandb": {"project": "x"}},
        {"eval": {"every": 1, "episodes": 5}},
        {"population": 4.0},
        {"space": {"lr": LR, "clip": None}},
    ],
)
def test_what_cannot_change_the_result_splits_no_arm(change):
    assert labels(config(), config(**change)) == ["ppo-pbt", "ppo-pbt"]


def test_what_follows_from_a_name_stays_out_of_the_label():
    pbt = config(scheduler={"name": "pbt", "ratio": 0.2})
    fixed = config(scheduler="fixed", learner={"name": "ppo", "lr": 1e-3}, space={}, population=1)
    assert labels(pbt, fixed) == ["pbt", "fixed"]
    assert labels(pbt, fixed, config(learner="sac")) == ["ppo-pbt", "ppo-fixed", "sac-pbt"]


def test_a_setting_is_named_only_where_it_tells_arms_apart():
    slow, fast = (config(scheduler={"name": "pbt", "ratio": ratio}) for ratio in (0.1, 0.3))
    assert labels(slow, fast) == ["ratio=0.1", "ratio=0.3"]
    assert labels(slow, fast, config(scheduler="random")) == [
        "pbt, ratio=0.1",
        "pbt, ratio=0.3",
        "random",
    ]


def test_a_fixed_value_against_a_search():
    fixed = config(learner={"name": "ppo", "lr": 0.01}, space={})
    assert labels(config(), fixed) == ["space.lr=0.0001..0.1 log", "lr=0.01"]


def test_a_preset_that_changes_many_keys_gets_a_short_label():
    large = config(population=16, generations=99, steps_per_generation=1, fitness_episodes=9)
    assert labels(config(), large) == ["population=4", "population=16"]


def test_an_arm_spans_environments_with_budgets_of_their_own():
    configs = [
        config(scheduler=scheduler, env=env, generations=generations)
        for env, generations in (("CartPole-v1", 10), ("Pendulum-v1", 40))
        for scheduler in ("pbt", "random")
    ]
    assert labels(*configs) == ["pbt", "random", "pbt", "random"]


def test_an_environment_with_other_settings_is_another_environment():
    short, long = (config(env={"name": "Acrobot-v1", "max_steps": n}) for n in (100, 500))
    assert environment_labels([short, long, config()]) == [
        "Acrobot-v1, max_steps=100",
        "Acrobot-v1, max_steps=500",
        "CartPole-v1",
    ]


def test_replays_of_each_seed_s_own_schedule_are_one_arm():
    runs = [replay(seed, f"/runs/ppo-pbt-cartpole-s{seed}-ab12", 0.1 * seed) for seed in range(2)]
    assert labels(config(), *runs) == ["pbt", "replay", "replay"]


def test_schedules_that_were_written_out_are_arms_of_their_own():
    runs = [replay(0, None, 0.1), replay(1, None, 0.1), replay(2, None, 0.2)]
    assert labels(*runs) == ["schedule.lr=[0.1]"] * 2 + ["schedule.lr=[0.2]"]


def test_replays_of_two_arms_are_two_arms():
    runs = [
        replay(seed, f"/runs/ppo-{name}-cartpole-s{seed}-ab12", lr + seed)
        for name, lr in (("pbt", 0.1), ("pb2", 0.2))
        for seed in range(2)
    ]
    names = ["replay of ppo-pbt-cartpole"] * 2 + ["replay of ppo-pb2-cartpole"] * 2
    assert labels(config(), *runs) == ["pbt", *names]


@given(st.lists(st.tuples(*[st.integers(0, 2)] * 6), min_size=1, max_size=8))
def test_runs_share_a_label_exactly_when_they_share_their_settings(points):
    configs = [
        config(
            seed,
            learner={"name": "ppo", "rate": 10.0**-a, "layers": [64] * b},
            scheduler={"name": ["pbt", "pb2", "cso"][c], "rate": 10.0**-d},
            population=e,
            generations=f,
        )
        for seed, (a, b, c, d, e, f) in enumerate(points)
    ]
    found = labels(*configs)
    assert len(set(found)) == len(set(points)) == len(set(zip(found, points, strict=True)))


def test_labels_sort_by_their_numbers():
    ordered = ["lr=1e-05", "lr=0.001", "lr=0.01", "population=8", "population=16"]
    assert sorted(set(ordered), key=natural_order) == ordered
