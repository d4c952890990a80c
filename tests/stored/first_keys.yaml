# The config keys that every stored run has: for all runs, and then by a section's kind. A new kind
# adds an entry. A new key of an existing kind belongs in ADDED_KEYS of record/migrations.py.
"":
  seed population generations steps_per_generation warmup_generations fitness_episodes eval.every
  eval.episodes checkpoint.every checkpoint.keep checkpoint.replay_buffer study
  run_dir learner scheduler env space devices devices_per_member trackers wandb.mode wandb.project
  wandb.entity
learner=cem_rl:
  name kind evolver candidates elite_fraction initial_sigma force_injection strategy
  candidate_episodes hidden_sizes activation layer_norm conv_channels normalize_observations agent
  updates batch_size buffer_size prefill_steps warmup_steps lr discount tau actor_lr_factor
  target_noise target_noise_clip variance_floor variance_decay sigma es_lr weight_decay
learner=custom:
  name kind factory params source
learner=erl:
  name kind evolver candidates elite_fraction initial_sigma force_injection strategy
  candidate_episodes hidden_sizes activation layer_norm conv_channels normalize_observations agent
  updates batch_size buffer_size prefill_steps warmup_steps injection_interval lr discount tau
  actor_lr_factor exploration_noise target_noise target_noise_clip mutation_fraction
  mutation_strength crossover_probability sigma es_lr weight_decay injection_step
learner=es:
  name kind evolver candidates elite_fraction initial_sigma force_injection strategy
  candidate_episodes hidden_sizes activation layer_norm conv_channels normalize_observations sigma
  es_lr weight_decay
learner=off_policy:
  name kind hidden_sizes activation layer_norm conv_channels normalize_observations agent updates
  batch_size buffer_size prefill_steps num_envs rollout_length lr discount tau actor_lr_factor
  target_entropy exploration_noise target_noise target_noise_clip epsilon
learner=ppo:
  name kind hidden_sizes activation layer_norm conv_channels normalize_observations num_envs
  rollout_length epochs minibatch_size memory_size normalize_advantages normalize_rewards lr
  discount gae_lambda clip entropy_weight value_weight max_grad_norm
learner=pqn:
  name kind hidden_sizes activation layer_norm conv_channels normalize_observations privileged
  network network_params network_source num_envs rollout_length epochs minibatch_size memory_size
  normalize_rewards exploration_steps lr discount q_lambda epsilon max_grad_norm scale_pixels
learner=trainer:
  name kind factory params source
scheduler=branching:
  name
scheduler=cso:
  name
scheduler=custom:
  name factory params source
scheduler=fixed:
  name
scheduler=mf_pbt:
  name periods multipliers
scheduler=noise_aware:
  name leader_fraction protected_fraction graft_probability gap gain step
scheduler=pb2:
  name replace_fraction parent_fraction window
scheduler=pbt:
  name replace_fraction parent_fraction perturb_factor perturb_factors resample_probability
scheduler=random:
  name
scheduler=replay:
  name run schedule
env=brax:
  suite name max_steps backend params
env=custom:
  suite name max_steps factory params source
env=envpool:
  suite name max_steps params
env=gymnasium:
  suite name max_steps params
env=gymnax:
  suite name max_steps params
env=jaxmarl:
  suite name max_steps frame_stack action_repeat find_jax_images params cooperative global_state
env=jumanji:
  suite name max_steps params
env=none:
  suite name max_steps
env=pettingzoo:
  suite name max_steps frame_stack action_repeat find_jax_images params cooperative global_state
  hidden_information workers instances memory_gb timeout metrics observed fallback_max_steps
  find_images
env=pgx:
  suite name max_steps frame_stack action_repeat find_jax_images
env=playground:
  suite name max_steps params
