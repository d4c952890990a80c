name: noise_aware
leader_fraction: 0.2  # the share of the best members, who are inherited from
protected_fraction: 0.25  # the share that keeps its own state and values, unless it diverges
graft_probability: 0.2  # that an heir takes a protected member's state with a leader's values
step: 0.1  # the deviation of an heir's values from the leader's, as a share of each range
gap: 1  # a member that is this many noises behind a leader is replaced
gain: 5  # inheriting begins once a leader is this many noises above the first generation
