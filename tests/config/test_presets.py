"""What an override inherits from the learner and from presets, and what a preset can choose."""

from pathlib import Path

import pytest
from hydra.types import RunMode

import evosweep
from evosweep.cli.main import main
from evosweep.config.compose import CONFIG_NAME, compose, hydra_session
from evosweep.config.resolve import resolve
from evosweep.study.params import read_study

LINEAR = {"low": 0.9, "high": 1.0, "scale": "linear"}
WHOLE = "space: {gae_lambda: {low: 0.9, high: 1.0}}"
SCALED = "space: {gae_lambda: {low: 0.5, high: 0.6, scale: one_minus_log}}"


def write(name, text):
    Path("conf", name).parent.mkdir(parents=True, exist_ok=True)
    Path("conf", f"{name}.yaml").write_text(text)


def entry(*overrides):
    return resolve(compose(overrides)).as_dict()["space"]["gae_lambda"]


@pytest.mark.parametrize(
    ("preset", "overrides", "expected"),
    [
        ("", "space.gae_lambda={low:0.9,high:1.0}", LINEAR),
        ("", "space.gae_lambda.low=0.9 space.gae_lambda.high=1", LINEAR),
        (WHOLE, "", LINEAR),
        (f"defaults: [scaled, _self_]\n{WHOLE}", "", LINEAR),
        (SCALED, "space.gae_lambda={low:0.9,high:1.0}", LINEAR),
        (SCALED, "space.gae_lambda.low=0.9 space.gae_lambda.high=1", LINEAR),
        (SCALED, "space.gae_lambda={choices:[0.9,1]}", {"choices": [0.9, 1.0]}),
        ("space: {gae_lambda: {choices: [0.5]}}", "space.gae_lambda={low:0.9,high:1}", LINEAR),
        ("learner: {default_space: {gae_lambda: {low: 0.9, high: 1}}}", "", LINEAR),
    ],
)
def test_a_whole_entry_drops_what_does_not_suit_it(preset, overrides, expected):
    write("experiment/scaled", SCALED)
    write("experiment/mine", preset)
    assert entry("experiment=mine", *overrides.split()) == expected


def test_a_whole_interval_of_an_arm_replaces_that_of_common():
    Path("params.yaml").write_text(f"seeds: [0]\ncommon:\n  {SCALED}\narms:\n  a:\n    {WHOLE}")
    assert entry(*read_study().arms["a"].cells[""].overrides) == LINEAR


def test_an_inherited_scale_that_suits_is_kept():
    kept = {"low": 0.9, "high": 0.95, "scale": "one_minus_log"}
    assert entry("space.gae_lambda={low:0.9,high:0.95}") == kept
    write("experiment/mine", "space: {gae_lambda: {low: 0.5, high: 0.6, scale: log}}")
    assert entry("experiment=mine", "space.gae_lambda={low:0.9,high:1}")["scale"] == "log"


@pytest.mark.parametrize(
    "overrides",
    [
        "space.gae_lambda.high=1",
        "space.gae_lambda={low:0.9,high:1,scale:one_minus_log}",
        "space.gae_lambda={low:0.9,high:1} space.gae_lambda.scale=one_minus_log",
        "space.gae_lambda.scale=one_minus_log space.gae_lambda.low=0.9 space.gae_lambda.high=1",
    ],
)
def test_a_scale_that_was_asked_for_is_never_dropped(overrides):
    write("experiment/mine", SCALED)
    with pytest.raises(evosweep.InputError, match="cannot reach 1"):
        entry("experiment=mine", *overrides.split())


def composed(*overrides):
    with hydra_session() as hydra:
        return hydra.compose_config(CONFIG_NAME, list(overrides), RunMode.RUN)


@pytest.mark.parametrize(
    ("group", "choice", "part", "key", "target"),
    [
        ("sweeper", "optuna", "sweeper", "n_trials", "OptunaSweeper"),
        ("cluster", "local", "launcher", "n_jobs", "JoblibLauncher"),
    ],
)
def test_a_preset_chooses_and_tunes_a_sweeper_or_launcher(group, choice, part, key, target):
    tuning = f"hydra: {{{part}: {{{key}: 3}}}}"
    write("experiment/tunes", tuning)
    write("experiment/chooses", f"defaults:\n- override /{group}: {choice}\n{tuning}")
    for overrides in (["experiment=chooses"], ["experiment=tunes", f"{group}={choice}"]):
        settings = composed(*overrides).hydra[part]
        assert settings._target_.endswith(target) and settings[key] == 3
    assert composed("experiment=chooses", f"hydra.{part}.{key}=5").hydra[part][key] == 5
    with pytest.raises(evosweep.InputError, match=f"a preset chooses {group}={choice}"):
        compose(["experiment=chooses"])


def test_a_swept_preset_cannot_choose_the_sweeper(capsys):
    for name in "ab":
        write(f"experiment/{name}", "defaults:\n- override /sweeper: optuna")
    assert main(["train", "-m", "experiment=a,b"]) == 2
    assert "all jobs share one sweeper" in capsys.readouterr().err


def test_a_clusters_other_keys_win_over_the_experiments():
    write("cluster/mine", "# @package _global_\ndevices: 4\nlearner: {epochs: 2}")
    write("experiment/mine", "devices: 1\nseed: 3\nlearner: {epochs: 9}")
    config = composed("experiment=mine", "cluster=mine")
    assert (config.devices, config.seed, config.learner.epochs) == (4, 3, 2)
