# @package _global_
defaults:
  - parts/off_policy
  - _self_

champion:
  finalists: auto  # 8, since DQN often unlearns its best policy; 1 for a stored run that had no race

learner:
  name: dqn
  agent: dqn
  updates: 16
  normalize_observations: true
  default_space:
    epsilon: {low: 0.01, high: 0.3, scale: log}
