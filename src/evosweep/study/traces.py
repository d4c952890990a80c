"""A lasting name for what the user's code computes.

The hash of the traced program notices what no list of files does, such as a model that MuJoCo
loads. But other libraries or another processor can trace the same code to another program. So
`study/traces.yaml` notes which hashes have stood for the same thing.
"""

from collections.abc import Mapping
from typing import Any

from evosweep.record.identity import digest
from evosweep.study import files, pipeline


class Traces:
    def __init__(self) -> None:
        self._seen = files.read_yaml(files.TRACES) if files.TRACES.exists() else {}
        self._assets = digest(pipeline.data_files())

    def name(self, subject: Mapping[str, Any], traced: Mapping[str, str], toolchain: str) -> str:
        """A new hash keeps the old name if the toolchain has changed, and no file of the project.

        Args:
            subject: The code and the settings that were traced.
        """
        now = digest(traced)
        seen = self._seen.setdefault(digest(subject), {"toolchain": toolchain, "aliases": {}})
        if seen["toolchain"] != toolchain and seen["assets"] == self._assets:
            seen["aliases"].setdefault(now, seen["name"])
        seen.update(toolchain=toolchain, assets=self._assets, name=seen["aliases"].get(now, now))
        return str(seen["name"])

    def save(self) -> None:
        files.write_yaml(files.TRACES, self._seen)
