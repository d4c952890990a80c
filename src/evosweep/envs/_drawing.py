"""Pictures of gymnax's environments, which draw in three ways, and of Jumanji's."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from evosweep import process
from evosweep.plugins.modules import require

_CLASSIC_CONTROL = "gymnax.environments.classic_control"
_MINATAR = "gymnax.environments.minatar"


def gymnax_render(env: Any, params: Any) -> Callable[[Any], np.ndarray] | None:
    """`state -> image`, if the environment has a way to draw."""
    homes = {cls.__module__.rpartition(".")[0] for cls in type(env).__mro__}
    if callable(getattr(env, "render", None)):
        return lambda state: _as_image(env.render(state, params))
    if _CLASSIC_CONTROL in homes:
        return lambda state: _through_gymnasium(env.name, state, params)
    if _MINATAR in homes:
        return lambda state: _cells(env.observe(jax.random.key(0), state, None, params))
    return None


def jumanji_render(env: Any) -> Callable[[Any], np.ndarray]:
    def render(state: Any) -> np.ndarray:
        import matplotlib.pyplot as plt

        drawn = env.render(state)  # None from a viewer that draws on the current figure
        return _as_image(plt.gcf() if drawn is None else drawn)[..., :3]

    return render


def _as_image(drawn: Any) -> np.ndarray:
    """By gymnax's habit, `render` gives a Matplotlib figure and its axes, or something on them."""
    import matplotlib.pyplot as plt
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    drawn = drawn[0] if isinstance(drawn, tuple) else drawn
    if not hasattr(drawn, "figure"):
        return np.asarray(drawn)
    plt.close(drawn.figure)
    canvas = FigureCanvasAgg(drawn.figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]


def _through_gymnasium(name: str, state: Any, params: Any) -> np.ndarray:
    require("render", "pygame", purpose=f"Drawing {name}")
    # Without a screen or a sound card, pygame would complain about them at every frame.
    process.default_variables(SDL_VIDEODRIVER="dummy", SDL_AUDIODRIVER="dummy")
    from gymnax.visualize.vis_gym import render_gym_frame

    return np.asarray(render_gym_frame(name, state, params))


def _cells(grid: Any) -> np.ndarray:
    """A colour for each channel, on black. Where several are set, the last one shows."""
    from matplotlib import colormaps

    channels = np.arange(1, grid.shape[-1] + 1)
    top = np.where(np.asarray(grid) > 0, channels, 0).max(-1)
    return np.where(top[..., None] > 0, colormaps["tab10"](top - 1, bytes=True)[..., :3], 0)
