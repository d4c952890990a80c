"""The record of a JAX learner shows only values that its training used."""

from pathlib import Path

import jax.numpy as jnp
import optax
import pytest
from flax.training.train_state import TrainState

import evosweep
from evosweep.config.overrides import compose_with
from evosweep.run.identity import identify
from evosweep.run.prepare import resolve_here

SPACE = {"lr": {"low": 0.01, "high": 0.5}}
ZERO = {"x": 0.0}


def learner(init, step, policy=lambda state: state["x"]):
    return evosweep.Learner(
        hyperparameters={"lr": 0.1},
        init=lambda key, hp: init(hp["lr"]),
        step=lambda key, state, hp: (step(state, hp["lr"]), {"lr": hp["lr"]}),
        policy=policy,
        score=lambda key, x, episodes: jnp.full(episodes, x),
    )


def built(made, **settings):
    composed = compose_with((), {"learner": made, "space": SPACE} | settings)
    return identify(resolve_here(composed))


def adam_step(optimizer, state):
    update, moments = optimizer.update(state["x"] - 1, state["moments"])
    return state | {"x": state["x"] + update, "moments": moments}


def with_moments(optimizer):
    return ZERO | {"moments": optimizer.init(jnp.zeros(()))}


def injected(lr):
    return optax.inject_hyperparams(optax.adam)(lr)


READ_ONCE = learner(lambda lr: ZERO | {"lr": lr}, lambda s, lr: s | {"x": s["x"] + s["lr"]})
MISTAKES = {
    "only init uses lr": READ_ONCE,
    "keep it out of the state": learner(
        lambda lr: with_moments(injected(lr)), lambda s, lr: adam_step(injected(lr), s)
    ),
    "lr has no effect": learner(
        lambda lr: ZERO | {"noted": 0.0}, lambda s, lr: {"x": s["x"] + 1, "noted": lr}
    ),
    r"a function in state\['adam'\].*inside step": learner(
        lambda lr: with_moments(optax.adam(lr)) | {"adam": optax.adam(lr)},
        lambda s, lr: adam_step(s["adam"], s),
    ),
    "TrainState.*inside step": learner(
        lambda lr: TrainState.create(apply_fn=None, params={"x": jnp.zeros(())}, tx=optax.adam(lr)),
        lambda s, lr: s.apply_gradients(grads=s.params),
        lambda s: s.params["x"],
    ),
}


@pytest.mark.parametrize("told", MISTAKES)
def test_a_value_that_steps_do_not_use_is_refused_before_anything_is_written(told):
    with pytest.raises(evosweep.InputError, match=told):
        evosweep.train(learner=MISTAKES[told], space=SPACE, run_dir="run", trackers=[])
    assert not Path("run").exists()


def test_a_value_may_take_several_steps_to_reach_the_policy():
    def step(state, lr):
        return {"x": state["x"] + state["a"], "a": state["b"], "b": state["c"], "c": lr}

    assert built(learner(lambda lr: dict.fromkeys("xabc", 0.0), step))


def test_a_value_that_only_init_uses_may_differ_between_members_but_never_change():
    assert built(READ_ONCE, scheduler="random")
    with pytest.raises(evosweep.InputError, match="only init uses lr"):
        built(READ_ONCE, scheduler="random", anneal={"lr": 0})
