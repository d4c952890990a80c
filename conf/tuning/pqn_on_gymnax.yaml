# @package _global_
# Steps are cheap. After a shorter random start, most seeds settle for a dead end in Breakout.
learner:
  exploration_steps: 1_000_000
