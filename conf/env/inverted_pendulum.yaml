# @package _global_
defaults:
  - brax
  - _self_

env:
  name: inverted_pendulum
