"""Servers on loopback: MLflow's own, and as much of W&B's as its client needs."""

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
    """Keeps one run. W&B's real server is not open source."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _WandbHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.run, self.history, self.summary, self.exit_code, self.artifacts = (
            None,
            [],
            {},
            None,
            [],
        )
        threading.Thread(target=self.serve_forever, daemon=True).start()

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


class _WandbHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Content-Encoding") == "gzip":
            content = gzip.decompress(content)
        reply = {}
        if self.path.endswith("/file_stream"):
            reply = self.server.stream(json.loads(content))
        elif self.path == "/graphql":
            body = json.loads(content)
            reply = {"data": self.server.answer(body["query"], body.get("variables") or {})}
        text = json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)

    do_PUT = do_POST

    def log_message(self, *_):
        pass
