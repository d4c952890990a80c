# @package _global_
defaults:
  - parts/erl
  - _self_

learner:
  name: erl_es
  evolver: elite_es
