suite: gymnasium
name: ???  # a registered name, or module:name if that module registers it
params: {}  # the keyword arguments of gymnasium.make
max_steps: null  # the longest episode; by default the environment's own limit, if it has one
frame_stack: 1  # the latest observations that the policy sees at once; for every suite
action_repeat: 1  # the environment's steps for which each action holds; for every suite
observed: null  # the parts of a dictionary observation that the policy sees; all by default
workers: auto  # processes for the simulator, or 0 for none; auto: one for each core, unless steps are very quick
instances: null  # the most instances of the simulator that exist at once
memory_gb: null  # the most memory for all workers together
timeout: null  # the seconds that a worker may take for a batch of steps; by default 300
metrics: []  # names in the info that a random policy does not meet
