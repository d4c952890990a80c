name: pb2
replace_fraction: 0.25  # the worst, who inherit
parent_fraction: 0.25  # the best, who are inherited from
window: 128  # the model sees this many of the latest gains, one per member and generation
window_generations: 8  # and they span at least this many: a larger population gives a sample
