defaults:
  - ppo_on_brax
