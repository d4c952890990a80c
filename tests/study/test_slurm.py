import pytest
from clusters.machines import Machine, start_slurm
from study.projects import COMMON, ODD, toy_project


@pytest.mark.slow
@pytest.mark.parametrize("command", ["dvc repro train", "evosweep study run"])
def test_the_tasks_of_a_slurm_job_train_a_studys_run_together(tmp_path, monkeypatch, command):
    project = toy_project(tmp_path / ODD, common=COMMON | {"devices": "auto"}, arms={ODD: {}})
    monkeypatch.chdir(project.root)
    with Machine() as machine:
        start_slurm(machine)
        launcher = "srun --ntasks=2 --mem=2G --time=5"
        own = project.environment(EVOSWEEP_LAUNCHER=launcher, JAX_NUM_CPU_DEVICES="1")
        machine.variables = own | machine.variables
        machine.run(*command.split())
    run = project.record(ODD)
    assert run.status == "finished" and run.manifest["devices"]["processes"] == 2
