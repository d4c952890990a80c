name: pbt
replace_fraction: 0.2  # the share of the worst members, who inherit
parent_fraction: 0.2  # the share of the best, who are inherited from
perturb_factor: 0.2  # a value is multiplied by 1 + U(-factor, factor)
perturb_factors: {}  # the same for single names, such as {lr: 0.5}
resample_probability: 0.25  # that a value is drawn anew instead
