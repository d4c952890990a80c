"""study/runs/<the arm that is replayed> → study/schedules/<arm>/seed-<seed>.yaml"""

from evosweep import stages

stages.schedule()
