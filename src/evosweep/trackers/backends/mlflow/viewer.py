"""A report as one page, whose links work in MLflow's viewer.

The viewer shows a page in a sandbox that can reach no other file. So the files travel inside the
page, and `viewer.html` shows the one that a link leads to.
"""

import base64
import gzip
import importlib.resources
import json
import mimetypes
from collections.abc import Mapping
from pathlib import Path

PAGE = "index.html"

_MOST_BYTES = 40 * 2**20  # MLflow shows no file of over 50 MiB


def with_working_links(files: Mapping[str, Path], folder: Path) -> dict[str, Path]:
    """The report's files, with the pages in one, which is written to `folder`."""
    types = {name: mimetypes.guess_type(name)[0] or "" for name in files}
    # A sandbox has no viewer for PDF.
    shown = [name for name in files if types[name] != "application/pdf"]
    packed, room = {}, _MOST_BYTES
    for name in sorted(shown, key=lambda name: (name != PAGE, files[name].stat().st_size)):
        content = base64.b64encode(gzip.compress(files[name].read_bytes(), 6, mtime=0)).decode()
        room -= len(content)
        if room < 0 and name != PAGE:
            break
        packed[name] = {"type": types[name], "content": content}

    shell = (importlib.resources.files(__package__) / "viewer.html").read_text(encoding="utf-8")
    data = json.dumps(packed).replace("<", r"\u003c")
    (folder / PAGE).write_text(shell.replace("{{ files }}", data), encoding="utf-8")
    # Opened by itself, a page would have dead links.
    apart = {k: file for k, file in files.items() if k not in packed or types[k] != "text/html"}
    return apart | {PAGE: folder / PAGE}
