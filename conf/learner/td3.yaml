# @package _global_
defaults:
  - parts/off_policy
  - _self_

learner:
  name: td3
  agent: td3
  default_space:
    exploration_noise: {low: 0.05, high: 0.4}
