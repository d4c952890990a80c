"""A run's files in MLflow, and the description that shows them when the run is opened.

The artifacts of a training run are laid out as its folder, so that a download is one.
"""

import base64
import contextlib
import gzip
import importlib.resources
import json
import mimetypes
import posixpath
import tempfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from urllib.parse import quote

from mlflow import MlflowClient, MlflowException
from mlflow.entities import Run
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.utils.mlflow_tags import MLFLOW_LOGGED_ARTIFACTS, MLFLOW_RUN_NOTE

from evosweep.record import layout
from evosweep.trackers.backends.mlflow import store
from evosweep.trackers.tracker import State, digest

_FOLDERS = {"record": "", "checkpoint": layout.CHECKPOINTS}  # other groups keep their names
_NOTE_TAG = "evosweep.description"  # a hash, which tells whether somebody has edited it
_LONGEST_NOTE = 5000
_PAGE = "index.html"
_MOST_BYTES = 40 * 2**20  # MLflow shows no file of over 50 MiB


def upload(client: MlflowClient, run: Run, state: State) -> dict[str, str]:
    """Returns the tags that make MLflow show the files."""
    with tempfile.TemporaryDirectory() as scratch:
        files = _files(state, Path(scratch))
        for path, file in files.items():
            client.log_artifact(run.info.run_id, file, posixpath.dirname(path) or None)
    _delete_outdated(client, run, files)

    tags = {}
    if tables := [path for path in files if path.startswith("tables/")]:
        tags[MLFLOW_LOGGED_ARTIFACTS] = json.dumps([{"path": x, "type": "table"} for x in tables])
    earlier = run.data.tags.get(MLFLOW_RUN_NOTE)
    is_ours = earlier is None or digest(earlier) == run.data.tags.get(_NOTE_TAG)
    if is_ours and (note := _note(run, files)):
        tags |= {MLFLOW_RUN_NOTE: note, _NOTE_TAG: digest(note)}
    return tags


def _files(state: State, scratch: Path) -> dict[str, Path]:
    """By their paths among the artifacts. Those that the record lacks are made in `scratch`."""
    groups = dict(state.artifacts)
    if "report" in groups:
        groups["report"] = _with_working_links(groups["report"], scratch)
    if state.distributions:
        from evosweep.trackers.backends.mlflow.figures import save_figures  # and matplotlib

        groups["figures"] = save_figures(state.distributions, scratch)
    # This is what `log_table` does, except that it rounds to 10 decimals.
    for name, table in state.tables.items():
        (scratch / f"{name}.json").write_text(json.dumps(table._asdict()))
    groups["tables"] = {f"{name}.json": scratch / f"{name}.json" for name in state.tables}
    return {
        posixpath.join(_FOLDERS.get(group, group), name): file
        for group, files in groups.items()
        for name, file in files.items()
    }


def _with_working_links(files: Mapping[str, Path], folder: Path) -> dict[str, Path]:
    """The report's files, with the pages in one, which is written to `folder`.

    MLflow shows a page in a sandbox that can reach no other file. So the files travel inside the
    page, and `viewer.html` shows the one that a link leads to.
    """
    types = {name: mimetypes.guess_type(name)[0] or "" for name in files}
    # A sandbox has no viewer for PDF.
    shown = [name for name in files if types[name] != "application/pdf"]
    packed, room = {}, _MOST_BYTES
    for name in sorted(shown, key=lambda name: (name != _PAGE, files[name].stat().st_size)):
        content = base64.b64encode(gzip.compress(files[name].read_bytes(), 6, mtime=0)).decode()
        room -= len(content)
        if room < 0 and name != _PAGE:
            break
        packed[name] = {"type": types[name], "content": content}

    shell = (importlib.resources.files(__package__) / "viewer.html").read_text(encoding="utf-8")
    data = json.dumps(packed).replace("<", r"\u003c")
    (folder / _PAGE).write_text(shell.replace("{{ files }}", data), encoding="utf-8")
    # Opened by itself, a page would have dead links.
    apart = {k: file for k, file in files.items() if k not in packed or types[k] != "text/html"}
    return apart | {_PAGE: folder / _PAGE}


def _delete_outdated(client: MlflowClient, run: Run, files: Collection[str]) -> None:
    """What an earlier attempt left would be loaded with the new champion, or only take room."""
    kept = {str(place) for path in files for place in (Path(path), *Path(path).parents)}

    def outdated(folder: str) -> Iterator[str]:
        for entry in client.list_artifacts(run.info.run_id, folder):
            if entry.path not in kept:
                yield entry.path
            elif entry.is_dir:
                yield from outdated(entry.path)

    for folder in kept & {layout.POLICY, layout.POLICIES, layout.CHECKPOINTS}:
        for path in outdated(folder):
            repository = get_artifact_repository(run.info.artifact_uri, store.tracking_uri())
            with contextlib.suppress(MlflowException):  # not every store lets a client delete
                repository.delete_artifacts(path)


def _note(run: Run, files: Collection[str]) -> str:
    """Markdown, with addresses that hold wherever the server is."""
    run_id = run.info.run_id
    page = f"#/experiments/{run.info.experiment_id}/runs/{run_id}/artifacts"
    links = [f"[report]({page}/{path})" for path in files if path == f"report/{_PAGE}"]
    links += [f"[{Path(x).stem} table]({page}/{x})" for x in files if x.startswith("tables/")]
    pictures = [
        f"![](get-artifact?run_uuid={run_id}&path={quote(path)})"
        for path in files
        if path.startswith("figures/")
    ]
    note = "\n\n".join([*pictures[:1], " · ".join(links), ""])
    for picture in pictures[1:]:
        if len(note + picture) < _LONGEST_NOTE:
            note += f"{picture} "
    return note.strip()
