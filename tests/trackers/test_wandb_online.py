"""The real client in online mode, against a server of ours."""

from pathlib import Path

import pytest
from trackers.records import Training, report
from trackers.servers import WandbServer
from trackers.stores import wandb_runs
from wandb.sdk.lib import wbauth

from evosweep import RunError, load_run
from evosweep.process import variables
from evosweep.trackers.mirror import publish_report, sync

slow = pytest.mark.slow

KEY = "5ec2e7" * 6 + "abcd"


@pytest.fixture
def server(tmp_path, monkeypatch):
    with WandbServer() as server:
        monkeypatch.setenv("WANDB_BASE_URL", server.url)
        monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
        monkeypatch.setenv("WANDB_CONFIG_DIR", str(tmp_path))
        monkeypatch.setenv("WANDB_API_KEY", KEY)
        yield server
        server.shutdown()
    wbauth.unauthenticate_session(update_settings=False)


def test_a_resumed_run_goes_on_from_what_the_server_has(server):
    online = {"wandb": {"mode": "online"}}
    Training("run", **online).advance(2).recorder.stop("interrupted", "SIGTERM")
    sync(Path("run"), ["wandb"])
    assert (server.exit_code, server.summary["status"]) == (255, "interrupted")

    places = sync(Training("run", resume_from=2, **online).finish(), ["wandb"])
    artifacts = list(server.artifacts)
    sync(Path("run"), ["wandb"])

    assert places["wandb"].endswith(f"/team/evosweep/runs/{server.run['name']}")
    assert [row["generation"] for row in server.history] == [1, 2, 3, 4]
    assert (server.exit_code, server.summary["champion/return_mean"]) == (0, 100.5)
    assert server.run["groupName"] == "a study"
    assert f"policy-{server.run['name']}" in artifacts
    assert server.artifacts == artifacts
    assert not any(KEY.encode() in p.read_bytes() for p in Path().rglob("*") if p.is_file())


def test_a_sweep_s_run_stays_its_trial_on_the_server(server):
    online = {"wandb": {"mode": "online"}}
    Training("run", **online).advance(2).recorder.stop("interrupted", "SIGTERM")
    with variables(WANDB_SWEEP_ID="sweep1", WANDB_RUN_ID="trial1", WANDB_PROJECT="evosweep"):
        sync(Path("run"), ["wandb"])
    sync(Training("run", resume_from=2, **online).finish(), ["wandb"])
    assert (server.run["name"], server.run["sweep"]) == ("trial1", "sweep1")
    assert [row["generation"] for row in server.history] == [1, 2, 3, 4]


def finished():
    return Training("run", wandb={"mode": "online"}).finish()


@pytest.mark.parametrize(
    ("refusing", "status", "message"),
    [
        ("stream_status", 403, "does not hold all that was sent"),
        pytest.param("stream_status", 503, "did not take the run's data within 3 s", marks=slow),
        pytest.param("artifact_status", 403, "artifacts could not be stored", marks=slow),
        pytest.param("artifact_status", 503, "within 3 s|artifacts could not be", marks=slow),
    ],
)
def test_what_the_server_does_not_take_fails_the_sync_and_is_sent_by_the_next(
    server, refusing, status, message
):
    setattr(server, refusing, status)
    with variables(WANDB_FINISH_TIMEOUT="3"), pytest.raises(RunError, match=message):
        sync(finished(), ["wandb"])
    if (refusing, status) == ("artifact_status", 403):
        assert (server.exit_code, server.summary["champion/return_mean"]) == (0, 100.5)

    setattr(server, refusing, 200)
    sync(Path("run"), ["wandb"])
    assert [row["generation"] for row in server.history] == [1, 2, 3, 4]
    assert server.exit_code == 0 and f"policy-{server.run['name']}" in server.artifacts


@pytest.mark.parametrize("status", [410, pytest.param(409, marks=slow)])
def test_a_deleted_run_goes_on_under_an_id_that_every_machine_finds(server, status, monkeypatch):
    if status == 409:  # which the client tries again for as long as it may
        monkeypatch.setenv("WANDB_FINISH_TIMEOUT", "5")
    run_id = load_run(finished()).manifest["run_id"]
    server.deleted, server.deleted_status = [run_id], status
    assert sync(Path("run"), ["wandb"])["wandb"].endswith(f"/runs/{run_id}-2")

    server.refused.clear()
    server.delete_run()
    sync(Path("run"), ["wandb"])
    assert set(server.refused) == {f"{run_id}-2"}
    with variables(WANDB_DIR="another machine"):
        sync(Path("run"), ["wandb"])
    assert server.run["name"] == f"{run_id}-3"
    assert [row["generation"] for row in server.history] == [1, 2, 3, 4]


@slow
def test_a_deleted_summary_is_published_again(server):
    for _ in range(2):
        publish_report(report({"pbt": 1}), "a study", ["wandb"], {"wandb": {"mode": "online"}})
        assert server.summary["pbt"] == 1
        server.delete_run()
    assert server.deleted[1] == f"{server.deleted[0]}-2"


def test_without_a_key_it_stays_offline_and_says_so(server, monkeypatch, caplog):
    monkeypatch.delenv("WANDB_API_KEY")
    monkeypatch.setenv("WANDB_MODE", "online")
    places = sync(Training("run").finish(), ["wandb"])
    assert "no API key" in caplog.text
    assert places["wandb"].startswith("offline")
    assert wandb_runs()[0].generations == [1, 2, 3, 4]
    assert server.run is None


@slow
def test_a_server_that_never_answers_fails_the_sync_and_a_later_one_succeeds(server, port):
    port.listen()
    Training("run", wandb={"mode": "online"}).finish()
    silent = variables(WANDB_BASE_URL=f"http://127.0.0.1:{port.getsockname()[1]}")
    with silent, pytest.raises(RunError, match="wandb: "):
        sync(Path("run"), ["wandb"])

    sync(Path("run"), ["wandb"])
    assert [row["generation"] for row in server.history] == [1, 2, 3, 4]
