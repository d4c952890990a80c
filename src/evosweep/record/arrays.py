"""Arrays that come from elsewhere: a policy's weights, and recorded episodes."""

import hashlib
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import safetensors.numpy

from evosweep.core.errors import InputError
from evosweep.core.nested import flatten
from evosweep.record.files import replacing

Arrays = dict[str, np.ndarray]

_DAMAGE = zipfile.BadZipFile, safetensors.SafetensorError
_D4RL = {"terminals": "terminations", "timeouts": "truncations"}


def read_arrays(file: Path) -> Arrays:
    """Nothing is unpickled."""
    if file.suffix not in (".npz", ".safetensors"):
        raise InputError(f"{file}: expected a .npz or a .safetensors file.")
    try:
        if file.suffix == ".safetensors":
            return _numeric(safetensors.numpy.load_file(file))
        with np.load(file) as stored:
            return _numeric(stored)
    except (OSError, ValueError, TypeError, EOFError, *_DAMAGE) as error:
        raise InputError(f"{file} cannot be read: {error}") from None


def digest_of(arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.shape}".encode() + array.tobytes())
    return digest.hexdigest()[:16]


def as_file(given: Any) -> str:
    """Arrays by name or a Minari data set, in the cache folder, where a resume finds them too."""
    is_minari = hasattr(given, "iterate_episodes")
    arrays = _of_minari(given) if is_minari else _numeric(flatten(given))
    folder = platformdirs.user_cache_path("evosweep") / "arrays"
    folder.mkdir(0o700, parents=True, exist_ok=True)
    path = folder / f"{digest_of(arrays)}.safetensors"
    with replacing(path) as file:
        file.write(safetensors.numpy.save(arrays))
    return str(path)


def read_episodes(source: str) -> Arrays:
    """Their steps in one row. `source` is a file, or a Minari data set's folder or id."""
    path = Path(source).expanduser()
    if path.suffix in (".npz", ".safetensors") or path.is_file():
        return {_D4RL.get(name, name): array for name, array in read_arrays(path).items()}
    try:
        import minari
    except ImportError:
        raise InputError(
            f"{source} is no .npz or .safetensors file. For a Minari data set: pip install "
            f"'evosweep[minari]'"
        ) from None
    try:
        if path.is_dir():
            return _of_minari(minari.MinariDataset(path / "data"))
        return _of_minari(minari.load_dataset(source))
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"{source} is neither a file nor a Minari data set: {error}") from None


def _of_minari(dataset: Any) -> Arrays:
    episodes = [_steps(episode) for episode in dataset.iterate_episodes()]
    if not episodes:
        raise InputError("the data set has no episodes.")
    shared = (name for name in episodes[0] if all(name in episode for episode in episodes))
    return {name: np.concatenate([episode[name] for episode in episodes]) for name in shared}


def _steps(episode: Any) -> Arrays:
    """Minari keeps one more observation and info than there are steps: those of the reset."""
    count, seen = len(episode.rewards), _by_name("observations", episode.observations)
    infos = {name: np.asarray(x) for name, x in _by_name("infos", episode.infos or {}).items()}
    ended = np.arange(count) == count - 1
    return _numeric(
        {
            **{name: x[:-1] for name, x in seen.items()},
            **{f"next_{name}": x[1:] for name, x in seen.items()},
            **{name: x[-count:] for name, x in infos.items() if x.ndim and x.dtype.kind in "biuf"},
            **_by_name("actions", episode.actions),
            "rewards": episode.rewards,
            "terminations": episode.terminations,
            "truncations": ended & ~np.asarray(episode.terminations, bool),
        }
    )


def _by_name(name: str, value: Any) -> dict[str, Any]:
    parts = dict(enumerate(value)) if isinstance(value, tuple) else value
    if not isinstance(parts, Mapping):
        return {name: value}
    return {k: x for key, part in parts.items() for k, x in _by_name(f"{name}.{key}", part).items()}


def _numeric(given: Mapping[str, Any]) -> Arrays:
    arrays = {}
    for name, value in given.items():
        try:
            arrays[name] = np.asarray(value, order="C")
        except (ValueError, TypeError, RuntimeError) as error:  # such as rows of unequal length
            raise InputError(f"'{name}' is no array: {error}") from None
        if arrays[name].dtype.kind not in "biuf":
            raise InputError(f"'{name}' holds {arrays[name].dtype}, and must hold numbers.")
    return arrays
