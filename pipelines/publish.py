"""study/runs and study/report → the trackers"""

from evosweep.app.study import results, run_stage

run_stage(results.publish)
