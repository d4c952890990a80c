name: mf_pbt
periods: [1, 5]  # in generations, one per sub-population; [1, 10, 25, 50] suits long runs of 32
multipliers: [0.8, 1.25]  # an inherited value is multiplied by one of these
