# @package _global_
fitness_episodes: 4  # they are long, and would cost more than training does
numerics:
  matmul_precision: float32  # as Playground advises: a GPU's TensorFloat-32 unsettles its tasks

env:
  suite: playground
  name: ???
  params: {}  # changes to the environment's default config
  observed: null  # the parts of a dictionary observation that the policy sees; all by default
  randomizer: false  # whether Playground's own randomizer draws masses, friction and the like for each episode
