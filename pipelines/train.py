"""An arm's config and a seed → study/runs/<arm>/seed-<seed>"""

from evosweep.app.study import run_stage, training

run_stage(training.train, "arm", "seed")
