# @package _global_
defaults:
  - ppo_on_brax
