# @package _global_
defaults:
  - parts/cem_rl
  - _self_

learner:
  name: cem_rl_es
  evolver: openes
