# @package _global_
population: 1
steps_per_generation: 1
warmup_generations: 0

learner:
  candidate_episodes: 1  # the episodes that each candidate plays in a step
  # For another scheduler. It searches those of these that the evolver and the agent have.
  default_space:
    lr: {low: 3.0e-4, high: 3.0e-3, scale: log}
    sigma: {low: 0.01, high: 0.1, scale: log}
    es_lr: {low: 5.0e-3, high: 0.1, scale: log}
    variance_floor: {low: 1.0e-6, high: 1.0e-3, scale: log}
    mutation_strength: {low: 0.03, high: 0.3, scale: log}
