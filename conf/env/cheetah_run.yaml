# @package _global_
defaults:
  - playground
  - _self_

env:
  name: CheetahRun
