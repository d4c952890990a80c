# @package _global_
fitness_episodes: 4  # they are long, and would cost more than training does

env:
  suite: brax
  name: ???
  backend: generalized  # spring, positional or mjx
  params: {}  # the keyword arguments of the environment's class
