# @package _global_
defaults:
  - parts/erl
  - _self_

learner:
  name: erl_eda
  evolver: openes
