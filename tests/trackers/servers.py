"""Servers on loopback: MLflow's own, and as much of W&B's and Databricks' as clients need."""

import contextlib
import gzip
import json
import os
import signal
import socket
import subprocess
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_ARTIFACT = {
    **dict.fromkeys(["description", "metadata", "historyStep", "commitHash", "updatedAt"]),
    **dict.fromkeys(["versionIndex", "ttlDurationSeconds", "size", "fileCount"], 0),
    **dict.fromkeys(["id", "digest", "createdAt"], "1"),
    "artifactType": {"name": "model"},
    "state": "COMMITTED",
    "tags": [],
    "ttlIsInherited": False,
}


def eventually(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.2)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def serving(command, port, **options):
    """Runs an MLflow server, and ends it as a power cut would."""

    def answers():
        assert server.poll() is None
        with contextlib.suppress(OSError):
            return urllib.request.urlopen(f"http://127.0.0.1:{port}/health", timeout=5).read()

    with subprocess.Popen(command, start_new_session=True, **options) as server:
        try:
            eventually(answers)
            yield
        finally:
            os.killpg(server.pid, signal.SIGKILL)


class WandbServer(ThreadingHTTPServer):
    """Keeps one run. W&B's real server is not open source.

    Attributes:
        stream_status: The HTTP status of requests that bring history and the summary.
        artifact_status: That of requests that make an artifact.
        refused: The ids of deleted runs, once for each request that tried to use one.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.stream_status = self.artifact_status = 200
        self.deleted, self.deleted_status, self.refused = [], 410, []
        self._forget()
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def delete_run(self):
        self.deleted.append(self.run["name"])
        self._forget()

    def _forget(self):
        self.run, self.exit_code = None, None
        self.history, self.summary, self.artifacts = [], {}, []

    def respond(self, path, content):
        if path.endswith("/file_stream"):
            taken = self.stream_status == 200
            return self.stream_status, self.stream(json.loads(content)) if taken else {}
        if path != "/graphql":
            return 200, {}
        body = json.loads(content)
        query, variables = body["query"], body.get("variables") or {}
        if "upsertBucket" in query and (name := variables.get("name")) in self.deleted:
            self.refused.append(name)
            message = f"run {name} was previously created and deleted; try a new run id"
            return self.deleted_status, {"errors": [{"message": message}], "data": None}
        if "createArtifact(" in query and self.artifact_status != 200:
            return self.artifact_status, {"errors": [{"message": "not now"}], "data": None}
        return 200, {"data": self.answer(query, variables)}

    def stream(self, body):
        files = body.get("files", {})
        self.history += map(json.loads, files.get("wandb-history.jsonl", {}).get("content", []))
        for line in files.get("wandb-summary.json", {}).get("content", []):
            self.summary = json.loads(line)
        self.exit_code = body.get("exitcode", self.exit_code)
        return {}

    def answer(self, query, variables):
        project = {"id": "1", "internalId": "1", "name": "evosweep", "entity": {"name": "team"}}
        if "upsertBucket" in query:
            self.run = (self.run or {}) | {k: v for k, v in variables.items() if v is not None}
            bucket = {"id": "1", "name": self.run["name"], "project": project}
            return {"upsertBucket": {"bucket": bucket | {"historyLineCount": len(self.history)}}}
        if "RunResumeStatus" in query:
            bucket = self.run and {
                "id": "1",
                "name": self.run["name"],
                "config": self.run["config"],
                "summaryMetrics": json.dumps(self.summary),
                "historyLineCount": len(self.history),
                "historyTail": json.dumps([json.dumps(row) for row in self.history[-1:]]),
                "eventsLineCount": 0,
                "eventsTail": "[]",
                "logLineCount": 0,
                "wandbConfig": '{"t": 1}',
            }
            return {"model": project | {"bucket": bucket}}
        if "query Run(" in query:
            run = {
                **{"id": "1", "name": self.run["name"], "state": "finished", "sweepName": None},
                "summaryMetrics": json.dumps(self.summary),
                "historyLineCount": len(self.history),
            }
            return {"project": {"run": run}}
        if "createArtifact(" in query:
            self.artifacts.append(variables["input"]["artifactCollectionName"])
            artifact = {"id": "1", "state": "COMMITTED", "artifactSequence": {}}
            return {"createArtifact": {"artifact": artifact}}
        if "createRunFiles" in query:
            files = [
                {"name": name, "uploadUrl": f"{self.url}/upload"} for name in variables["files"]
            ]
            return {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": files}}
        if "ArtifactByID" in query:
            sequence = {"__typename": "ArtifactSequence", "name": "a", "project": project}
            return {"artifact": _ARTIFACT | {"artifactSequence": sequence}}
        if "viewer" in query:
            return {"viewer": {"id": "1", "entity": "team", "username": "me", "flags": "{}"}}
        return {"project": None}


class DatabricksServer(ThreadingHTTPServer):
    """Says who the user is and makes experiments, whose names must be paths."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.experiments = f"http://127.0.0.1:{self.server_port}", []
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def respond(self, path, content):
        if path.endswith("/Me"):
            return 200, {"userName": "me@lab.example"}
        if not path.endswith("/experiments/create"):
            return 404, {"error_code": "RESOURCE_DOES_NOT_EXIST", "message": "no such thing"}
        if not (experiment := json.loads(content))["name"].startswith("/"):
            return 400, {"error_code": "INVALID_PARAMETER_VALUE", "message": "not a path"}
        self.experiments.append(experiment)
        return 200, {"experiment_id": str(len(self.experiments))}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            content = gzip.decompress(content)
        status, reply = self.server.respond(self.path, content)
        text = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    do_GET = do_PUT = do_POST

    def log_message(self, *_):
        pass
