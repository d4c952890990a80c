"""study/runs and study/report → the trackers"""

from evosweep import stages

stages.publish()
