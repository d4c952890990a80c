# Runs one stage's script. No stage depends on this file, so editing it retrains nothing.
stage=$1
shift

# The project's environment, else the active one, else the one that ran `evosweep init`.
root=${DVC_ROOT:-$PWD}
PATH="$root/.venv/bin:$PATH"
command -v evosweep >/dev/null || PATH="$(cat "$root/.evosweep-bin"):$PATH"
# A queued experiment runs in a copy of the project, and must import that copy's code.
export PYTHONPATH="$PWD/src${PYTHONPATH:+:$PYTHONPATH}"

# EVOSWEEP_LAUNCHER is a command that starts training elsewhere, such as `srun --gpus=1`.
# A stage comes back here with EVOSWEEP_RUN for each run that has something to compute.
[ -n "$EVOSWEEP_RUN" ] && launcher=$EVOSWEEP_LAUNCHER || launcher=
exec $launcher python -P "pipelines/$stage.py" "$@"
