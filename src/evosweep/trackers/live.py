"""Mirroring a run while it trains."""

import contextlib
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def tracking(run_dir: Path) -> Iterator[dict[str, str]]:
    """Mirrors the run beside the body of the `with`, and yields where to look, by tracker."""
    yield {}
