# The workloads of conf/experiment/bench_*.yaml, in EvoRL's settings.

_always: &always
  agent_network:
    actor_hidden_layer_sizes: [64, 64]
    critic_hidden_layer_sizes: [64, 64]
    norm_layer_type: none
    num_critics: 2
    policy_obs_key: ""
    value_obs_key: ""
  checkpoint: {enable: false}
  discount: 0.99
  eval_episodes: 16
  eval_interval: 1000
  normalize_obs: false
  num_eval_envs: 16
  optimizer: {lr: 3.0e-4, grad_clip_norm: 0}

_replay: &replay
  <<: *always
  actor_update_interval: 2
  batch_size: 256
  num_envs: 1
  replay_buffer_capacity: 1000000
  tau: 0.005

_hybrid: &hybrid
  <<: *replay
  env: &pendulum {env_name: Pendulum-v1, env_type: gymnax, max_episode_steps: 200}
  pop_size: 16
  episodes_for_fitness: 1
  fitness_with_exploration: false
  exploration_epsilon: 0.1
  policy_noise: 0.2
  clip_policy_noise: 0.5
  critics_in_actor_loss: first
  random_timesteps: 0
  warmup_iters: 1

pbt_ppo: &pbt_ppo
  <<: *always
  workflow_cls: evorl.algorithms.meta.pbt_ppo.pbt_param_ppo.PBTParamPPOWorkflow
  env: {env_name: CartPole-v1, env_type: gymnax, max_episode_steps: 500}
  pop_size: 16
  workflow_steps_per_iter: 10
  warmup_steps: 10
  top_ratio: 0.2
  bottom_ratio: 0.2
  search_space:
    actor_loss_weight: {low: 0.01, high: 10}
    critic_loss_weight: {low: 0.01, high: 10}
    discount_g: {low: 2, high: 12}
    entropy_loss_weight: {low: -1.0, high: -1.0e-5}
    gae_lambda_g: {low: 1, high: 12}
    clip_epsilon: {low: 0.01, high: 0.5}
  perturb_factor:
    actor_loss_weight: 0.2
    critic_loss_weight: 0.2
    discount_g: 0.2
    entropy_loss_weight: 0.2
    gae_lambda_g: 0.2
    clip_epsilon: 0.2
  target_workflow: &ppo
    <<: *always
    workflow_cls: evorl.algorithms.meta.pbt_ppo.param_ppo.ParamPPOWorkflow
    num_envs: 16
    rollout_length: 32
    reuse_rollout_epochs: 4
    minibatch_size: 128
    normalize_gae: false
    gae_lambda: 0.95
    clip_epsilon: 0.2
    loss_weights: {actor_loss: 1.0, critic_loss: 0.5, actor_entropy: -0.01}
    optimizer: {lr: 3.0e-4, grad_clip_norm: 10.0}

pbt_sac:
  <<: *always
  workflow_cls: evorl.algorithms.meta.pbt_sac.pbt_param_sac.PBTParamSACWorkflow
  env: *pendulum
  random_timesteps: 4096
  pop_size: 8
  workflow_steps_per_iter: 100
  warmup_steps: 100
  top_ratio: 0.2
  bottom_ratio: 0.2
  search_space:
    actor_loss_weight: {low: 0.01, high: 10}
    critic_loss_weight: {low: 0.01, high: 10}
    discount_g: {low: 2, high: 12}
    log_alpha: {low: -5, high: 0}
  perturb_factor: {actor_loss_weight: 0.2, critic_loss_weight: 0.2, discount_g: 0.2, log_alpha: 0.2}
  target_workflow:
    <<: *replay
    workflow_cls: evorl.algorithms.meta.pbt_sac.param_sac.ParamSACWorkflow
    rollout_length: 2
    num_updates_per_iter: 1
    alpha: 0.2

erl_ga:
  <<: *hybrid
  workflow_cls: evorl.algorithms.erl.erl_td3.erl_ga.ERLGAWorkflow
  num_rl_agents: 1
  num_rl_updates_per_iter: 200
  rollout_episodes: 1
  rl_exploration: true
  rl_injection_interval: 1
  num_elites: 4
  tournament_size: 3
  num_mutation_frac: 0.1
  mut_strength: 0.1
  super_mut_prob: 0.05
  super_mut_strength: 10.0
  reset_prob: 0.05
  vec_relative_prob: 0.0
  weight_max_magnitude: 1.0e+6
  enable_crossover: false
  num_crossover_frac: 0.1

cem_rl:
  <<: *hybrid
  workflow_cls: evorl.algorithms.erl.cemrl_td3.cemrl.CEMRLWorkflow
  num_learning_offspring: 8
  num_rl_updates_per_iter: 100
  num_elites: 8
  weighted_update: true
  rank_weight_shift: 1.0
  mirror_sampling: false
  cov_eps: {init: 1.0e-2, final: 1.0e-5, decay: 0.001}
