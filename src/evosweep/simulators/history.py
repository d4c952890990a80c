"""The actions of episodes under way, which are kept on the host so that a state has a fixed size.

A state holds its latest `CHUNK` actions at most, and the name of the chunk before those. A chunk's
name is a hash of its actions and of the name before it, so clones share their chunks, and a call
that compiled code makes twice changes nothing.
"""

import base64
import hashlib
from collections.abc import Iterable

import numpy as np

CHUNK = 64
NAME_WORDS = 2  # of 32 bits
_NAME_BYTES = 4 * NAME_WORDS


class History:
    def __init__(self) -> None:
        self._chunks: dict[bytes, bytes] = {}  # each begins with the name of the one before it

    def add(self, earlier: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """The name of these actions, taken after those of the name `earlier`."""
        return np.frombuffer(self._store(earlier.tobytes() + actions.tobytes()), np.uint32)

    def actions(self, earlier: np.ndarray, latest: np.ndarray, length: int) -> np.ndarray:
        """All of an episode's, from the three parts of its state."""
        chunks = [self._chunks[name][_NAME_BYTES:] for name in self._chain(earlier.tobytes())]
        before = np.frombuffer(b"".join(reversed(chunks)), np.float32).reshape(-1, latest.shape[1])
        return np.concatenate([before, latest[: length - len(before)]])

    def split(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The inverse of `actions`."""
        earlier = np.zeros(NAME_WORDS, np.uint32)
        while len(actions) > CHUNK:
            earlier, actions = self.add(earlier, actions[:CHUNK]), actions[CHUNK:]
        return earlier, np.pad(actions, ((0, CHUNK - len(actions)), (0, 0)))

    def keep_only(self, names: Iterable[np.ndarray]) -> None:
        """These chunks, and those before them."""
        needed = (each for name in names for each in self._chain(name.tobytes()))
        self._chunks = {name: self._chunks[name] for name in needed}

    def to_json(self) -> list[str]:
        return [base64.b64encode(chunk).decode() for chunk in self._chunks.values()]

    def load(self, stored: Iterable[str]) -> None:
        for chunk in stored:
            self._store(base64.b64decode(chunk))

    def _store(self, chunk: bytes) -> bytes:
        name = hashlib.blake2b(chunk, digest_size=_NAME_BYTES).digest()
        self._chunks[name] = chunk
        return name

    def _chain(self, name: bytes) -> Iterable[bytes]:
        while name in self._chunks:
            yield name
            name = self._chunks[name][:_NAME_BYTES]
