"""The work of a study's DVC stages, of `evosweep study`, and of `evosweep init`.

    params, grid, design     `params.yaml`, read as arms and the runs that they ask for
    composing, resolving     a run's config, and from it the recipe: all that decides its result
    store                    the runs that have been trained, with their recipes and checkpoints
    steps, deciding          the least work that gives a recipe its run
    watch, configs,          the stages, in the order in which DVC runs them
    training, results
    plan, parallel, disk     `evosweep study plan`, `run` and `clean`

DVC decides which stages to start, from the recipes. A stage decides how much it has to compute.
"""
