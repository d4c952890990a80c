# @package _global_
defaults:
  - parts/off_policy
  - _self_

learner:
  name: sac
  agent: sac
