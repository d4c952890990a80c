"""study/runs/<the arm that is replayed> → study/schedules/<arm>/seed-<seed>.yaml"""

from evosweep.app.study import configs, run_stage, stage_key

run_stage(lambda: configs.write_replays(arm=stage_key()))
