"""An arm's config and a seed → study/runs/<arm>/seed-<seed>"""

from evosweep import stages

stages.train()
