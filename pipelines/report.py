"""study/runs → study/report"""

from evosweep.app.study import results, run_stage

run_stage(results.report)
