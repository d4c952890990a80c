name: pb2
replace_fraction: 0.25  # the share of the worst members, who inherit
parent_fraction: 0.25  # the share of the best, who are inherited from
window: 128  # the model sees this many of the latest gains, one per member and generation
window_generations: 8  # the fewest generations that those span; more members give a sample
