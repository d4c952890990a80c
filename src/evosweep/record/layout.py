"""The names in a run folder. `docs/record.md` describes what each holds."""

FORMAT_VERSION = 2

CONFIG = "config.yaml"
MANIFEST = "manifest.json"
SUMMARY = "summary.json"
POLICY = "policy"
TRAINER = "trainer"  # in POLICY: what a user's trainer saved
POLICIES = "policies"  # a folder like POLICY for each one that is kept
CHECKPOINTS = "checkpoints"
ENDINGS = "endings"  # a run folder for each ending that a longer run has replaced
WANDB = "wandb.json"
LOCK = ".lock"
RETRAINING = ".retraining"

MEMBERS = "members.parquet"
CANDIDATES = "candidates.parquet"
EVALUATIONS = "evaluations.parquet"
GAMES = "games.parquet"
TIMINGS = "timings.parquet"
SCHEDULE = "schedule.parquet"

GROWING_TABLES = (CANDIDATES, GAMES, EVALUATIONS, TIMINGS, MEMBERS)
"""Written in this order, so a generation that is in `members.parquet` is in the others too."""

HP = "hp."
TRAIN = "train."
METRIC = "metric."
VIOLATION = "violation"  # of the constraints, if the run has any
LEVEL = "curriculum."
BLOCKS = "blocks"  # how many times `steps_per_generation` it trained, where that can differ
REASON = "reason"  # why the population has changed, as the scheduler gave it
FAILURE = "failure"
