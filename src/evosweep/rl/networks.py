"""Networks, written for one observation. This is the only module that uses Flax."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

import flax.errors
import flax.linen as nn
import jax
import jax.numpy as jnp
from pydantic import Field

from evosweep.core.errors import InputError
from evosweep.core.settings import Count, Settings
from evosweep.core.trees import ravel
from evosweep.plugins.factory import Factory

Weights = dict[str, Any]
Memory = jax.Array | None
Activation = Literal["tanh", "relu", "elu", "silu"]

# Far above real use, so that a slip of the finger cannot exhaust the memory.
MAX_LAYERS = 256
MAX_WIDTH = 2**16  # of a layer, or of a memory
MAX_WEIGHTS = 10**8  # of one network
Layers = Annotated[tuple[Annotated[Count, Field(le=MAX_WIDTH)], ...], Field(max_length=MAX_LAYERS)]

KERNEL_SIZE = 3
SMALL_GRID_CHANNELS = (16,)  # what `auto` gives a grid that is not large
LARGE_SIDE = 32  # A grid is large if its height and its width are at least this.
IMAGE_FEATURES = 128  # what `auto` makes of a large one
LAYER_NORM_EPSILON = 1e-5
_ACTIVATIONS = {"tanh": jnp.tanh, "relu": nn.relu, "elu": nn.elu, "silu": nn.silu}

# One generation uses a network in dozens of places, and Flax is slow to trace.
_traced_once: Any = partial(jax.jit, static_argnums=0, inline=True)


class Architecture(Settings):
    hidden_sizes: Layers
    activation: Activation
    layer_norm: bool
    conv_channels: Layers | Literal["auto"]  # 3×3 layers for grids, or layers by each one's size


class Convolution(NamedTuple):
    channels: int
    size: int  # a multiple of the stride
    stride: int


def is_large(sides: tuple[int, ...]) -> bool:
    return min(sides) >= LARGE_SIDE


def strided_convolutions(sides: tuple[int, ...]) -> list[Convolution]:
    """Those of Mnih et al. (2015) for 64×64 to 100×100, and one more whenever the size doubles.

    This is what `auto` means in a stored policy, so another rule needs another name.
    """
    layers = [Convolution(32, 8, 4) if min(sides) >= 2 * LARGE_SIDE else Convolution(32, 4, 2)]
    side = min(sides) // layers[0].stride
    while side > 12:
        layers, side = [*layers, Convolution(64, 4, 2)], side // 2
    return [*layers, Convolution(64, KERNEL_SIZE, 1)]


@dataclass(frozen=True)
class Network:
    """Convolutions for a grid, then dense layers, then a GRU if there is memory, then the outputs.

    Attributes:
        output_scale: Of the last layer's initial weights. A small one starts a policy out uniform.
        extra_inputs: The size of a vector, such as a critic's action, that joins the dense input.
        view: From the flat features, the parts that the network may see.
        trunk: Makes the user's flax module, which takes those parts in place of the convolutions.
        arrays: In place of `view`: from the features, grids and vectors. Each grid gets
            convolutions of its own.
    """

    architecture: Architecture
    input_shape: tuple[int, ...]
    outputs: int
    output_scale: float = 1.0
    memory_size: int = 0
    extra_inputs: int = 0
    view: Callable[[jax.Array], Any] | None = None
    trunk: Callable[..., Any] | None = None
    arrays: Callable[[jax.Array], list[jax.Array]] | None = None

    @_traced_once
    def init(self, key: jax.Array) -> Weights:
        extra = jnp.zeros(self.extra_inputs) if self.extra_inputs else None
        inputs = jnp.zeros(self.input_shape), self.initial_memory(), extra
        variables = _Layers(self).init(key, *inputs)
        if others := sorted(variables.keys() - {"params"}):
            raise InputError(
                f"learner.network: a module may have no variables but its params, and this one "
                f"has {', '.join(others)}. Use LayerNorm in place of BatchNorm."
            )
        return dict(variables["params"])

    def initial_memory(self) -> Memory:
        return jnp.zeros(self.memory_size) if self.memory_size else None

    @_traced_once
    def apply(
        self,
        weights: Weights,
        obs: jax.Array,
        memory: Memory = None,
        extra: jax.Array | None = None,
    ) -> tuple[jax.Array, Memory]:
        try:
            result: Any = _Layers(self).apply({"params": weights}, obs, memory, extra)
        except flax.errors.InvalidRngError:
            raise InputError(
                "learner.network: a module gets no random key once it is initialized, so it "
                "cannot use dropout."
            ) from None
        return result

    def unroll(
        self, weights: Weights, obs_t: jax.Array, memory: Memory, done_t: jax.Array
    ) -> tuple[jax.Array, Memory]:
        """Each step's outputs and the memory right after it. A new episode starts with none."""
        if memory is None:
            return jax.vmap(lambda obs: self.apply(weights, obs))(obs_t)

        def remember(memory: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[Any, Any]:
            obs, done = step
            outputs, after = self.apply(weights, obs, memory)
            return forget(after, done), (outputs, after)

        return jax.lax.scan(remember, memory, (obs_t, done_t))[1]


def forget(memory: Memory, done: jax.Array) -> Memory:
    return None if memory is None else jnp.where(done[..., None], 0, memory)


class _Layers(nn.Module):
    network: Network

    @nn.compact
    def __call__(
        self, x: jax.Array, memory: Memory, extra: jax.Array | None
    ) -> tuple[jax.Array, Memory]:
        architecture = self.network.architecture
        activation: Any = _ACTIVATIONS[architecture.activation]
        if self.network.view:
            parts = self.network.view(x)
            x = ravel(
                _own(self.network.trunk(name="trunk"), parts) if self.network.trunk else parts
            )
        arrays = self.network.arrays(x) if self.network.arrays else [x]
        for place, x in enumerate(arrays):
            suffix = "" if len(arrays) == 1 else f"_of_{place}"
            arrays[place] = (_convolved(x, architecture, suffix) if x.ndim == 3 else x).ravel()

        x = jnp.concatenate(arrays if extra is None else [*arrays, extra])
        for index, size in enumerate(architecture.hidden_sizes):
            x = _dense(size, f"hidden_{index}")(x)
            if architecture.layer_norm:
                norm = nn.LayerNorm(
                    LAYER_NORM_EPSILON, use_fast_variance=False, name=f"norm_{index}"
                )
                x = norm(x)
            x = activation(x)

        if memory is not None:
            size = self.network.memory_size
            memory, x = nn.GRUCell(size, name="gru")(memory, x)
        return _dense(self.network.outputs, "output", self.network.output_scale)(x), memory


def _convolved(x: jax.Array, architecture: Architecture, suffix: str) -> jax.Array:
    """Within a compact module, whose layers these become."""
    channels = architecture.conv_channels
    if channels == "auto" and is_large(x.shape[:2]):
        return _encoded(x, suffix)
    activation: Any = _ACTIVATIONS[architecture.activation]
    for index, size in enumerate(SMALL_GRID_CHANNELS if channels == "auto" else channels):
        if min(x.shape[:2]) >= KERNEL_SIZE:
            x = activation(_dense(size, f"conv_{index}{suffix}")(_patches(x, KERNEL_SIZE)))
    return x


def _encoded(x: jax.Array, suffix: str) -> jax.Array:
    """Strided convolutions, and a normalized layer as in DrQ (Kostrikov et al. 2020).

    Without it, thousands of features would saturate the next layer, and drown any other input.
    """
    for index, (channels, size, stride) in enumerate(strided_convolutions(x.shape[:2])):
        patches = _patches(_blocks(x, stride), size // stride)
        x = nn.relu(_dense(channels, f"conv_{index}{suffix}")(patches))
    x = _dense(IMAGE_FEATURES, f"image{suffix}")(x.ravel())
    norm = nn.LayerNorm(LAYER_NORM_EPSILON, use_fast_variance=False, name=f"image_norm{suffix}")
    return jnp.tanh(norm(x))


def _own(trunk: Callable[[Any], Any], obs: Any) -> Any:
    try:
        return trunk(obs)
    except Exception as error:
        shape = jax.tree.map(jnp.shape, obs)
        error.add_note(f"learner.network was called with an observation of shape {shape}.")
        raise


def _dense(size: int, name: str, scale: float = math.sqrt(2)) -> nn.Dense:
    return nn.Dense(size, kernel_init=nn.initializers.orthogonal(scale), name=name)


def _patches(grid: jax.Array, size: int) -> jax.Array:
    """Each square patch as a vector, so that a convolution is a matrix product.

    Mapped over members' weights, a real convolution becomes a grouped one, which is far slower. On
    a CPU, so is its gradient within a loop, even for one member.
    """
    height, width = (side - size + 1 for side in grid.shape[:2])
    offsets = range(size)
    return jnp.concatenate(
        [grid[i : i + height, j : j + width] for i in offsets for j in offsets], -1
    )


def _blocks(grid: jax.Array, stride: int) -> jax.Array:
    """Each square of `stride` cells as one cell. Zeros fill the last ones, so no edge is unseen."""
    grid = jnp.pad(grid, [(0, -side % stride) for side in grid.shape[:2]] + [(0, 0)])
    height, width = (side // stride for side in grid.shape[:2])
    return grid.reshape(height, stride, width, -1).swapaxes(1, 2).reshape(height, width, -1)


class Trunk(Factory):
    """The user's own flax module, which `learner.network` names: the first part of every network.

    This holds its class, its arguments and a hash of its source. Only `maker` imports it.
    """

    section = "learner.network"
    supplied = ("parent", "name")

    def maker(self) -> Callable[..., Any]:
        with naming_learner_keys():
            module = self.function()
            if not (isinstance(module, type) and issubclass(module, nn.Module)):
                raise InputError(
                    f"learner.network: {self.factory} must be a subclass of flax.linen.Module."
                )
            return partial(module, **self.pinned().params)


@contextlib.contextmanager
def naming_learner_keys() -> Iterator[None]:
    """A factory's messages name the keys of a section, but these are keys of the learner."""
    try:
        yield
    except InputError as error:
        message = str(error).replace("learner.network.factory", "learner.network")
        raise InputError(message.replace(".network.params", ".network_params")) from None
