name: noise_aware
leader_fraction: 0.2  # the best, who are inherited from
protected_fraction: 0.25  # the first members, who keep their own state and values
graft_probability: 0.2  # that an heir takes a protected member's state with a leader's values
step: 0.1  # the deviation of an heir's values from the leader's, as a share of each range
# In multiples of the noise:
gap: 1  # a member is replaced if it is this far behind a leader,
gain: 5  # provided that the leader is this far above the first generation,
spread: 2.5  # or that the deviation of all members' fitness is this large
