import itertools
import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sweeps.commands import (
    CLIMBER,
    ERL,
    ES,
    PPO,
    SAC,
    attempts,
    column,
    results,
    runs,
    started,
    table,
    train,
)

import evosweep
from evosweep.cli.main import main
from evosweep.config.compose import hydra_session
from evosweep.sweep import hydra_app


def written():
    return [path.name for path in Path().iterdir() if path.name not in ("toy.py", "toys.py")]


@pytest.mark.parametrize("config", [CLIMBER, ES])
@pytest.mark.slow
def test_the_same_command_skips_resumes_and_adds(config, capsys):
    assert train("-m", *config, "seed=0,1", "study=été 1") == 0
    assert column(capsys.readouterr().out, "job") == ["seed=0", "seed=1"]
    assert written() == ["runs"]
    assert [path.name for path in Path("runs").iterdir()] == ["été 1"]

    assert main(["resume", str(runs()[0].path), "generations=3"]) == 0
    assert train(*config, "seed=range(3)", "study=été 1", "generations=3", "-m") == 0
    assert column(capsys.readouterr().out, "generations") == ["3/3"] * 3
    first, second, third = runs()
    assert attempts(first) == attempts(second) == [(0, "finished"), (2, "finished")]
    assert attempts(third) == [(0, "finished")]

    assert train(*config, "seed=1", "generations=3", "run_dir=alone") == 0
    assert results(second.path) == results("alone")


def test_a_sweep_carries_on_past_a_failed_job(capsys):
    faulty = "learner.factory=toys.Faulty", "space.gait=null", "learner.gait=run,walk"
    assert train("-m", *CLIMBER, *faulty) == 1
    out = capsys.readouterr().out
    assert column(out, "status") == ["failed", "finished"]
    assert column(out, "reason")[0].startswith("every member has failed")


@pytest.mark.slow
def test_a_sweep_carries_on_past_failures_and_names_them(capsys):
    assert train("-m", *ES, "+env.params.fault=raise,exit,diverge,none") == 1
    out, err = capsys.readouterr()
    assert column(out, "status") == ["failed", "failed", "failed", "finished"]
    raised, left, diverged, _ = column(out, "reason")
    assert raised == "ZeroDivisionError: the toy is broken"
    assert left == "SystemExit: the toy gave up"
    assert diverged.startswith("every member diverged in generation 1")
    assert re.search(r'toy.py", line \d+, in step', err)
    assert "3 failed, 1 finished" in err.splitlines()[-1]
    assert sorted(run.status for run in runs()) == ["failed"] * 3 + ["finished"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-m", "population=1,0"], r"population: .*in the job population=0"),
        (["-m", "scheduler=fixed,pbx"], "scheduler: there is no 'pbx'"),
        (["-m", "devices=1,3"], "devices: 3 do not divide"),
        pytest.param(
            ["-m", "learner.hidden_sizes=[4000,4000]", "population=1,65536"],
            "GB",
            marks=pytest.mark.slow,
        ),
        (["-m", "seed=0,1", "run_dir=one"], r"would both use one.*\$\{seed\}"),
        pytest.param(
            ["-m", "generations=2,3"], r"would both use.*\$\{generations\}", marks=pytest.mark.slow
        ),
        (["-m", "seed=range(1000000000000)"], "seed: a sweep has at most 10,000 jobs"),
        (["-m", "seed=shuffle(range(1000000000000))"], "at most 10,000 jobs"),
        (["-m", "seed=range(101)", "population=range(1,101)"], "this has 10,100"),
        (["-m", "seed=range(0)"], "empty"),
        (["-m", "seed=range(0,5,0)"], "empty"),
        (["-m", "seed=interval(0,5)"], "needs sweeper=optuna"),
        (["-m", "seed=0,"], "seed=0,"),
        (["-m", "cluster=local,ray"], "cannot be swept"),
        (["-m", "cluster=slrum"], "Did you mean 'slurm'"),
        (["cluster=local", "hydra.launcher.n_jobs=0"], "n_jobs"),
        (["seed=0,1"], "seed: several values need -m"),
        (["hydra/launcher=joblib"], "only with -m"),
        (["-m", "+hydra.callbacks.log._target_=builtins.object"], "does not call them"),
        (["--seed", "3"], "--seed: expected"),
        (["--resolve"], "need --cfg"),
        (["sweeper=optuna", "seed=shuffle(range(1000000000000))"], "at most 10,000"),
        (["sweeper=optuna", "learner.candidates=interval(4,8)"], "candidates: it takes whole"),
        pytest.param(
            ["sweeper=optuna", "devices=tag(log,interval(1,4))"],
            r"devices: .* Use range\(a,b\)",
            marks=pytest.mark.slow,
        ),
        (["wandb.project=a/b"], "wandb.project: W&B takes up to 128"),
        (["sweeper=optuna"], "nothing is searched"),
        (["sweeper=optuna", "seed=0,1", "hydra.sweeper.n_trials=10001"], "at most 10,000"),
        pytest.param(
            ["sweeper=optuna", "learner.candidats=4,6"],
            "Did you mean 'candidates'",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_mistake_in_any_job_stops_all_before_they_start(arguments, message, capsys):
    assert train(*ES, *arguments) == 2
    assert re.search(f"^error: .*{message}", capsys.readouterr().err, re.MULTILINE)
    assert written() == []


def test_wandbs_variable_is_checked_before_training_too(monkeypatch, capsys):
    monkeypatch.setenv("WANDB_PROJECT", "a:b")
    assert train(*ES, "trackers=[wandb]", "wandb.mode=disabled") == 2
    assert "error: WANDB_PROJECT: " in capsys.readouterr().err
    assert written() == []


def test_optunas_range_includes_its_end_and_its_interval_draws_fractions_unless_cast():
    from hydra_plugins.hydra_optuna_sweeper._impl import create_params_from_overrides

    overrides = ["a=range(2,4)", "b=interval(2,4)", "+c=int(tag(log,interval(2,4)))"]
    drawn, _ = create_params_from_overrides(overrides)
    assert [(type(d).__name__, d.high) for d in drawn.values()] == [
        *(("IntUniformDistribution", 4), ("UniformDistribution", 4)),
        ("IntLogUniformDistribution", 4),
    ]
    assert hydra_app.interval_keys(overrides) == ["b"]


@pytest.mark.slow
def test_code_that_cannot_be_traced_keeps_its_traceback_and_stops_all():
    with pytest.raises(ZeroDivisionError) as raised:
        train("-m", *ES, "+env.params.fault=none,raise_at_once")
    assert "(in the job +env.params.fault=raise_at_once)" in raised.value.__notes__
    assert written() == []


def test_python_refuses_a_launcher_instead_of_ignoring_it():
    with pytest.raises(evosweep.InputError, match="cluster=slurm"):
        evosweep.train([*ES, "cluster=slurm"])


@pytest.mark.slow
def test_hydras_flags_print_and_write_nothing(capsys):
    assert train("--cfg", "job", "seed=7") == 0
    assert "\nseed: 7\n" in capsys.readouterr().out
    assert train("cluster=slurm", "--cfg", "hydra", "-p", "hydra.launcher") == 0
    assert "SlurmLauncher" in capsys.readouterr().out
    with started("learner=sac", "--info", "defaults") as process:  # it takes over the root logger
        assert process.wait(60) == 0
    assert "learner/sac" in Path("log").read_text()
    Path("log").unlink()
    assert written() == []


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.lists(st.integers(-9, 9), min_size=1, max_size=4), min_size=1, max_size=3))
def test_a_grid_is_the_product_of_its_values(lists):
    overrides = [f"k{i}={','.join(map(str, values))}" for i, values in enumerate(lists)]
    with hydra_session() as hydra:
        jobs = hydra_app.expand(overrides, hydra.config_loader)
    values = [tuple(int(text.partition("=")[2]) for text in job) for job in jobs]
    assert values == list(itertools.product(*lists))


def test_a_dry_run_takes_names_as_typed_and_a_repeated_job_once(capsys):
    assert train("-m", "--dry-run", *ES, "study=007,é $(x)", "seed=1,1") == 0
    folders = [Path(path).parent.name for path in column(capsys.readouterr().out, "run")]
    assert folders == ["007", "é $(x)"]
    assert written() == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "config",
    [ES, PPO, SAC, ERL, [*ERL, "learner=cem_rl"]],
    ids=["es", "ppo", "sac", "erl", "cem_rl"],
)
def test_a_dry_run_counts_the_steps_that_training_takes(config, capsys):
    assert train("--dry-run", *config) == 0
    [planned] = table(capsys.readouterr().out)
    assert written() == []
    assert train(*config) == 0
    # The toy's episodes all last as long as they can.
    taken = evosweep.load_run(planned["run"]).summary["env_steps"]
    assert planned["env steps (at most)"] == f"{taken:,}"


@pytest.mark.slow
def test_a_dry_run_counts_the_buffer_on_devices_that_are_elsewhere(capsys):
    arguments = "cluster=slurm", "devices=64", "population=64", "learner.buffer_size=1e6,2e6"
    assert train("--dry-run", *SAC, *arguments) == 0
    out = capsys.readouterr().out
    assert column(out, "devices") == ["64", "64"]
    small, large = (float(text.removesuffix(" MB")) for text in column(out, "memory per device"))
    # Two frames and an action of two numbers each, a reward and a flag; seven links; one byte.
    assert large - small == pytest.approx(8 * 4 + 7 * 4 + 1, abs=0.2)


@pytest.mark.slow
def test_optuna_maximizes_the_champions_fitness_and_finds_its_trials_again(capsys):
    Path("conf/experiment").mkdir(parents=True)
    preset = "defaults:\n- override /sweeper: optuna\nhydra: {sweeper: {n_trials: 10}}"
    Path("conf/experiment/search.yaml").write_text(preset)
    against_the_return = "+env.params.fault=costs", "fitness=cost"
    search = "experiment=search", "learner.hidden_sizes=[4],[0],[5]", *against_the_return
    assert train(*ES, *search) == 1  # for the width of 0
    out, err = capsys.readouterr()
    assert {(row["job"][-3:], row["status"]) for row in table(out)} == {
        *(("[4]", "finished"), ("[5]", "finished"), ("[0]", "failed"))
    }
    assert len(table(out)) == 10
    best, other = sorted(runs(), key=lambda run: run.summary["champion"]["return_mean"])
    fitness = best.summary["champion"]["fitness_mean"]
    assert fitness > other.summary["champion"]["fitness_mean"] > 0
    assert f"in {best.path}" in next(line for line in err.splitlines() if "Highest" in line)
    [found] = Path("runs/.sweeps").glob("*/optimization_results.yaml")
    assert f"best_value: {fitness}" in found.read_text()
    assert main(["status", str(best.path)]) == 0
    assert column(capsys.readouterr().out, "fitness")[0].startswith(f"{fitness:.5g} ± ")

    train(*ES, *search)
    assert capsys.readouterr().out == out
    assert [len(attempts(run)) for run in runs()] == [1, 1]


@pytest.mark.slow
def test_jobs_that_differ_in_seed_or_values_share_compiled_code(tmp_path):
    def compiled_after(*arguments):
        with started("-m", *PPO, *arguments, JAX_COMPILATION_CACHE_DIR=tmp_path / "cache") as sweep:
            assert sweep.wait(240) == 0
        return {path.name for path in (tmp_path / "cache").glob("jit_run-*")}  # `Generation.run`

    first = compiled_after("learner.lr=0.001")
    assert len(first) == 1
    assert compiled_after("seed=1,2", "learner.lr=0.002", "space.clip.high=0.3") == first


@pytest.mark.slow
def test_a_job_leaves_no_arrays_or_programs_behind():
    import jax

    def alive():
        return len(jax.live_arrays()), len(jax.devices()[0].client.live_executables())

    assert train("-m", *ES, "seed=0") == 0
    after_one = alive()
    assert train("-m", *ES, "seed=1,2") == 0
    assert alive() == after_one


@pytest.mark.slow
def test_a_sweep_folder_of_the_user_s_keeps_its_files():
    files = dict.fromkeys(("stop", "time.slot", "optimization_results.yaml"), "mine")
    Path("mine").mkdir()
    for name, text in files.items():
        Path("mine", name).write_text(text)
    broken = [*CLIMBER, "hydra.sweep.dir=mine", "learner.factory=toys.Forgetful"]
    broken.append("trainer.check=true")
    assert train(*broken, "sweeper=optuna", "seed=0,1") == 2
    assert train("-m", *broken) == 1
    assert {name: Path("mine", name).read_text() for name in files} == files
