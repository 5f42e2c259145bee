# What the job scripts share. They are submitted from the checkout, or with RAWMED_HOME naming it.
set -euo pipefail
environment=${VIRTUAL_ENV:-$home/.venv}
export RAWMED_PYTHON=${RAWMED_PYTHON:-$environment/bin/python}

# launch STAGE RUN ARGUMENTS... runs rawmed on every task of the job, or with `tasks=1 launch` on one.
launch() {
    trap 'kill -USR1 "$step"' USR1 USR2 TERM # srun would take TERM as a reason to kill
    SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-1} srun --kill-on-bad-exit ${tasks:+--nodes=1 --ntasks=1} \
        bash "$home/rawmed/cluster/launch.sh" "$@" &
    step=$!
    while kill -0 "$step" 2>/dev/null; do wait "$step" || true; done
    wait "$step"
}

# Sets `run` to the first argument. With none, it is a run on the simulated cohort, which is prepared first.
choose_run() {
    run=${1:-rawmed-slurm}
    if (($# == 0)); then
        tasks=1 launch prepare "$run" simulate rawmed-simulated -n 6000
        tasks=1 launch prepare "$run" prepare simulated --data rawmed-simulated --out "$run"
    fi
}
