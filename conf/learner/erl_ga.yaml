# @package _global_
defaults:
  - parts/erl
  - _self_

learner:
  name: erl_ga
  evolver: ga
