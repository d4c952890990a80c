"""What an override inherits from the learner and from presets, and what a preset can choose."""

from pathlib import Path

import hydra
import pytest
import yaml

import evosweep
from evosweep.cli.main import main
from evosweep.config.compose import compose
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


@pytest.fixture
def shown(capsys):
    def show(*arguments):
        assert main(["train", *arguments]) == 0
        return yaml.safe_load(capsys.readouterr().out)

    return show


def test_cfg_shows_the_values_that_a_run_gets(shown):
    settings = "env=gymnasium", "stop.seconds=9", "scheduler.perturb_factor=0.5", "study=s${seed}"
    config = shown(*settings, "--cfg", "job")
    assert (config["population"], config["generations"]) == (4, None)
    assert (config["scheduler"]["name"], config["study"]) == ("pbt", "s${seed}")
    assert "hydra" not in config
    assert shown(settings[-1], "--cfg", "all", "--resolve")["study"] == "s0"
    assert shown(*settings, "--cfg", "job", "-p", "stop")["seconds"] == 9
    assert main(["train", "--cfg", "job", "-p", "stopp"]) == 2


@pytest.mark.parametrize(
    ("group", "choice", "part", "key", "target"),
    [
        ("sweeper", "optuna", "sweeper", "n_trials", "OptunaSweeper"),
        ("cluster", "local", "launcher", "n_jobs", "JoblibLauncher"),
    ],
)
def test_a_preset_chooses_and_tunes_a_sweeper_or_launcher(shown, group, choice, part, key, target):
    tuning = f"hydra: {{{part}: {{{key}: 3}}}}"
    write("experiment/tunes", tuning)
    write("experiment/chooses", f"defaults:\n- override /{group}: {choice}\n{tuning}")
    for overrides in (["experiment=chooses"], ["experiment=tunes", f"{group}={choice}"]):
        settings = shown(*overrides, "--cfg", "hydra")["hydra"][part]
        assert settings["_target_"].endswith(target) and settings[key] == 3
    typed = shown("experiment=chooses", f"hydra.{part}.{key}=5", "--cfg", "hydra")
    assert typed["hydra"][part][key] == 5
    with pytest.raises(evosweep.InputError, match=f"a preset chooses {group}={choice}"):
        compose(["experiment=chooses"])
    assert compose(["experiment=chooses"], in_sweep=True)["seed"] == 0


def test_a_swept_preset_cannot_choose_the_sweeper(capsys):
    for name in "ab":
        write(f"experiment/{name}", "defaults:\n- override /sweeper: optuna")
    assert main(["train", "-m", "experiment=a,b"]) == 2
    assert "all jobs share one sweeper" in capsys.readouterr().err


def test_a_clusters_other_keys_win_over_the_experiments():
    write("cluster/mine", "# @package _global_\ndevices: 4\nlearner: {epochs: 2}")
    write("experiment/mine", "devices: 1\nseed: 3\nlearner: {epochs: 9}")
    config = compose(["experiment=mine", "cluster=mine"])
    assert (config["devices"], config["seed"], config["learner"]["epochs"]) == (4, 3, 2)
    config = compose(["experiment=mine", "cluster=mine", "devices=2", "learner={epochs:5}"])
    assert (config["devices"], config["learner"]["epochs"]) == (2, 5)


def test_presets_on_hydra_s_search_path_count_as_the_user_s(tmp_path):
    Path("shared/experiment").mkdir(parents=True)
    Path("shared/experiment/long.yaml").write_text("# @package _global_\ngenerations: 70")
    found = f"hydra.searchpath=['file://{tmp_path}/shared']"
    assert compose([found, "experiment=long", "stop.seconds=9"])["generations"] == 70


def test_the_caller_s_hydra_never_sees_the_project_s_presets(tmp_path):
    write("app", "port: 2")
    Path("app.yaml").write_text("port: 1")
    with hydra.initialize_config_dir(str(tmp_path), version_base="1.2"):
        compose([])
        assert hydra.compose("app").port == 1 and str(hydra.version.getbase()) == "1.2"
    with hydra.initialize_config_dir(str(tmp_path), version_base=None):
        assert hydra.compose("app").port == 1
