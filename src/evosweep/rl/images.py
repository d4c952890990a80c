"""Which arrays of an observation are images, and in what form a network gets them."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evosweep.core.env import MASK, Box, Space
from evosweep.rl.networks import is_large
from evosweep.rl.spaces import kind_of

Images = Mapping[str, int]
"""By an array's name, such as `obs.pixels`: the axis of its height. That of its width follows."""
Bounds = dict[str, tuple[float, float]]

_COLOURS = 4  # at most


def find_images(space: Space) -> Images:
    """Empty for a lone array of (height, width, channels), which networks take as it is.

    The axes may be in any order: Gymnasium's wrappers drop the axis of colours, stack frames in
    front, and put pixels beside a state.
    """
    arrays = {name: kind.space for name, kind in kind_of(space).arrays("obs").items()}
    boxes = {k: x for k, x in arrays.items() if isinstance(x, Box) and MASK not in k.split(".")}
    found = {name: axis for name, box in boxes.items() if (axis := _height_axis(box)) is not None}
    return {} if found == {"obs": 0} and len(arrays["obs"].shape) == 3 else found


def grids_in(space: Space, images: Images) -> Images:
    """The images that were found, or else the lone grid, if the space is one."""
    return images or ({"obs": 0} if len(kind_of(space).feature_shape) == 3 else {})


def large_grids(space: Space, images: Images) -> dict[str, Any]:
    """Their spaces, by name."""
    arrays, grids = kind_of(space).arrays("obs"), grids_in(space, images)
    return {k: arrays[k].space for k, i in grids.items() if is_large(arrays[k].shape[i : i + 2])}


def pixel_bounds(space: Space, images: Images) -> Bounds:
    """Those to scale by, since running statistics would blow up a pixel that rarely changes.

    Bounds that are wider than a byte's say too little about the values.
    """
    arrays = kind_of(space).arrays("obs")
    boxes = {k: x for k in grids_in(space, images) if isinstance(x := arrays[k].space, Box)}
    bounds = {name: (float(x.low.min()), float(x.high.max())) for name, x in boxes.items()}
    return {name: (low, high) for name, (low, high) in bounds.items() if 0 < high - low <= 255}


def as_grid(image: jax.Array, height_axis: int) -> jax.Array:
    """(height, width, channels), with frames and colours as the channels."""
    image = jnp.moveaxis(image, (height_axis, height_axis + 1), (0, 1))
    return image.reshape(*image.shape[:2], -1)


def _height_axis(box: Box) -> int | None:
    shape = box.shape
    if len(shape) == 2:
        return 0 if _holds_pixels(box, shape) else None
    if len(shape) < 3:
        return None
    first, second, third = shape[-3:]
    could_be_last = third <= _COLOURS or first == second
    is_few = first < min(second, third) and (first <= _COLOURS or _holds_pixels(box, shape[-2:]))
    channels_first = not could_be_last and (second == third or is_few)
    return len(shape) - (2 if channels_first else 3)


def _holds_pixels(box: Box, sides: tuple[int, ...]) -> bool:
    """As opposed to a table, or a stack of vectors."""
    if box.dtype == np.uint8:
        return min(sides) >= 8
    is_uniform = all(np.isfinite(x).all() and x.min() == x.max() for x in box.exact_bounds)
    return is_uniform and min(sides) >= 16
