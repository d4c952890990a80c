import pytest
from analysis.records import LR, config, warm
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


@pytest.mark.parametrize(
    ("starts", "expected"),
    [
        ("0:pre/seed-0 1:pre/seed-1 2:pre/seed-2", ["ppo-pbt"] * 3),
        ("0:alpha 1:beta 2:gamma", ["ppo-pbt"] * 3),
        ("0:runs/ppo-s0-ab12 1:runs/ppo-s1-cd34 0: 1:", ["start=warm"] * 2 + ["start=scratch"] * 2),
        ("0:x/good 1:x/good 0:x/bad 1:x/bad", ["start=good"] * 2 + ["start=bad"] * 2),
        ("0:good 1:good 2:bad 3:bad", ["start=good"] * 2 + ["start=bad"] * 2),
        ("0:good 0:bad", ["start=good", "start=bad"]),
        ("0:a/s0 1:a/s1 0:b/s0 1:b/s1", ["start=a/s*"] * 2 + ["start=b/s*"] * 2),
        (
            "5:a/seed-0 6:a/seed-1 7:b/seed-0 8:b/seed-1",
            ["start=a/seed-*"] * 2 + ["start=b/seed-*"] * 2,
        ),
        ("0:w8_0 1:w8_1 0:w9_0 1:w9_1", ["start=w8_*"] * 2 + ["start=w9_*"] * 2),
        ("0:good 1:good 0:alpha 1:beta", ["start=good"] * 2 + ["start=one per seed"] * 2),
    ],
)
def test_warm_starts_are_told_apart_by_their_source_and_not_by_their_seed(starts, expected):
    runs = (start.split(":") for start in starts.split())
    assert (
        labels(*(config(int(s), **warm(path or None, path or None)) for s, path in runs))
        == expected
    )


def test_a_warm_start_is_known_by_its_policy_and_not_by_its_folder():
    moved = [config(0, **warm("here", "aa")), config(1, **warm("there", "aa"))]
    assert labels(*moved) == ["ppo-pbt"] * 2
    retrained = [config(0, **warm("here", "aa")), config(0, **warm("here", "bb"))]
    assert labels(*retrained) == ["start=here aa", "start=here bb"]


def test_a_warm_arm_spans_environments_with_sources_of_their_own():
    runs = [config(env=env, **start) for env in "xy" for start in (warm(env, env), {})]
    assert labels(*runs) == ["start=warm", "start=scratch"] * 2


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
