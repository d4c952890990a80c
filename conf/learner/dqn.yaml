# @package _global_
defaults:
  - parts/off_policy
  - _self_

learner:
  name: dqn
  agent: dqn
  updates: 16
  normalize_observations: true
  default_space:
    epsilon: {low: 0.01, high: 0.3, scale: log}
