#!/usr/bin/env bash
# One task of a job: launch.sh STAGE RUN ARGUMENTS... runs `rawmed ARGUMENTS...` with its log under RUN/private/logs.
# It stays outside the container, so it can requeue the job although the container has no scontrol.
set -uo pipefail
stage=$1 run=$2
shift 2

job=${SLURM_ARRAY_JOB_ID:+${SLURM_ARRAY_JOB_ID}_${SLURM_ARRAY_TASK_ID}}
job=${SUBMITIT_LOCAL_JOB_ID:-${job:-$SLURM_JOB_ID}}
if [[ -e $run && ! -e $run/private/run.json && ! -d $run/private/logs && -n $(ls -A -- "$run") ]]; then
    echo "error: $run exists and is not a rawmed run, so it is left alone." >&2
    exit 1
fi
mkdir -p -- "$run" && (umask 077 && mkdir -p -- "$run/private/logs" && touch -- "$run/private/logs/$stage.$job.log") || exit
echo "The log is $run/private/logs/$stage.$job.log"
exec >>"$run/private/logs/$stage.$job.log" 2>&1

command=("${RAWMED_PYTHON:-python3}" -m rawmed)
if [[ -n ${RAWMED_IMAGE:-} ]]; then
    command=(apptainer exec ${CUDA_VISIBLE_DEVICES:+--nv})
    for argument in "$@"; do
        [[ -e $argument ]] || continue
        path=$(realpath -s -- "$argument")
        command+=(--mount "type=bind,\"source=${path//\"/\"\"}\",\"destination=${path//\"/\"\"}\"")
    done
    command+=("$RAWMED_IMAGE" rawmed)
fi

signalled=
trap 'signalled=1; kill -USR1 "${child:-}" 2>/dev/null' USR1 USR2 TERM
"${command[@]}" "$@" &
child=$!
# A trap makes `wait` return early.
while wait "$child"; kill -0 "$child" 2>/dev/null; do :; done
wait "$child"
status=$?

# A job that was cancelled gets TERM too, but is no longer RUNNING.
if [[ $status == 75 || ($signalled && $status != 0) ]] && [[ -z ${SUBMITIT_LOCAL_JOB_ID:-} ]] &&
    [[ $(squeue --noheader --jobs "$job" --format %T) == RUNNING ]]; then
    echo "Requeueing job $job."
    scontrol requeue "$job"
fi
[[ $status == 0 && ${SLURM_PROCID:-0} != 0 ]] || echo "Exit status $status."
exit "$status"
