"""Earlier formats are read as today's, and later ones are refused."""

import importlib
import json
import pkgutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from pydantic import BaseModel
from stored.samples import HERE, SAMPLES, objects_of, opened
from tiny import LEARNERS, tiny

import evosweep
from evosweep import envs, learners, schedulers
from evosweep.cli.main import main
from evosweep.config.compose import compose
from evosweep.config.resolve import resolve
from evosweep.config.schema import Config
from evosweep.core.nested import flatten
from evosweep.record.files import read_tree, write_json
from evosweep.record.identity import decisive
from evosweep.record.layout import FORMAT_VERSION
from evosweep.record.migrations import ADDED_KEYS, KINDS

FIRST_KEYS = yaml.safe_load((HERE / "first_keys.yaml").read_text())
ADVICE = "Stored runs lack these keys. Give each a value in ADDED_KEYS of record/migrations.py."
SCHEMAS = {"": Config} | {
    f"{section}={module.name}": importlib.import_module(f"{package.__name__}.{module.name}").Config
    for section, package in zip(KINDS, (learners, schedulers, envs), strict=True)
    for module in pkgutil.iter_modules(package.__path__)
    if not module.name.startswith("_")
    and hasattr(importlib.import_module(f"{package.__name__}.{module.name}"), "Config")
}


def keys_of(schema):
    for name, field in schema.model_fields.items():
        inner = field.annotation
        if name not in KINDS and isinstance(inner, type) and issubclass(inner, BaseModel):
            yield from (f"{name}.{key}" for key in keys_of(inner))
        else:
            yield name


def known_keys(kind):
    assert kind in FIRST_KEYS, f"Add {kind}, with all its keys, to tests/stored/first_keys.yaml."
    added = ADDED_KEYS.get(kind, {})
    return {*FIRST_KEYS[kind].split(), *added, *flatten(added, is_leaf=lambda key: "." in key)}


@pytest.mark.parametrize("kind", SCHEMAS)
def test_stored_runs_have_a_value_for_every_setting(kind):
    assert not set(keys_of(SCHEMAS[kind])) - known_keys(kind), ADVICE


@pytest.mark.parametrize("name", LEARNERS)
def test_stored_runs_have_a_value_for_every_hyperparameter(name):
    learner = resolve(compose(tiny(name))).config.learner
    assert not learner.hyperparameters().keys() - known_keys(f"learner={learner.kind}"), ADVICE


@pytest.mark.parametrize("sample", SAMPLES)
def test_a_stored_config_leaves_nothing_to_a_default(sample):
    config = opened(sample).config
    passed = {name: config[name] | {"factory": x} for name, x in objects_of(sample).items()}
    again = resolve(config | passed).as_dict()
    assert flatten(again).keys() == flatten(config).keys() and decisive(again) == decisive(config)


def test_a_run_of_0_1_reads_as_that_release_trained_it():
    run = opened("format_1/sac")
    assert (run.config["first_draw"], run.config["champion"]["finalists"]) == ("uniform", 1)
    assert not run.config["learner"]["normalize_rewards"]
    # Two members, each with 2 steps of 4 × 4 after 32 to fill the buffer, and 4 episodes of 10.
    assert run.members["training_steps"].tolist() == [96, 96, 160, 160]
    assert run.members["scoring_steps"].tolist() == [80, 80, 160, 160]
    assert (run.summary["training_steps"], run.summary["scoring_steps"]) == (160, 160)
    assert run.members["return"].equals(run.members["fitness"])
    assert run.evaluations["fitness_mean"].equals(run.evaluations["return_mean"])
    assert run.timings["elapsed"].iloc[-1] == run.timings["seconds"].sum()
    champion = run.summary["champion"]
    assert (champion["generation"], champion["fitness_mean"]) == (2, champion["return_mean"])


def test_the_first_evaluations_of_a_continued_run_get_their_fitness():
    file = opened("format_1/ppo").path / "evaluations.parquet"
    table = pq.read_table(file)
    later = pa.array([None, table["return_mean"][1].as_py()])
    pq.write_table(table.append_column("fitness_mean", later), file)
    scores = evosweep.load_run("run").evaluations
    assert scores["fitness_mean"].equals(scores["return_mean"])


@pytest.mark.parametrize("sample", ["format_1/erl_ga", "release_0.2/simulator"])
def test_a_folder_that_was_rewritten_but_for_its_manifest_reads_the_same(sample):
    before = opened(sample)
    members = before.members
    members.to_parquet("run/members.parquet")
    write_json(Path("run/summary.json"), before.summary)
    Path("run/config.yaml").write_text(yaml.safe_dump(before.config))
    after = evosweep.load_run("run")
    assert after == before and after.members.equals(members)


def test_a_damaged_record_of_an_earlier_format_is_named():
    write_json(opened("format_1/ppo").path / "summary.json", {"status": "finished"})
    with pytest.raises(evosweep.InputError, match="run cannot be read: its record lacks"):
        evosweep.load_run("run")


@pytest.mark.parametrize(
    "command",
    [
        "evaluate run",
        "report run --out out",
        "sync run",
        "export run --out out",
        "export run/policy --out out",
        "train run_dir=run",
        "resume run",
    ],
)
def test_a_newer_format_is_refused(command, capsys):
    run = opened(SAMPLES[0])
    for file in (Path("run/manifest.json"), Path("run/policy/policy.json")):
        write_json(file, json.loads(file.read_text()) | {"format_version": FORMAT_VERSION + 1})
    files = read_tree(run.path)
    assert main(command.split()) == 2
    said = capsys.readouterr().err
    assert f"format version {FORMAT_VERSION + 1}" in said and "Upgrade evosweep" in said
    assert read_tree(run.path) == files
