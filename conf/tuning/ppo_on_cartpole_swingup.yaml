defaults:
  - ppo_on_playground
