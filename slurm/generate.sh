#!/usr/bin/env bash
# sbatch [--array=1-K] slurm/generate.sh RUN [-n N] [OPTIONS ...]. Sent again, it writes only the missing shards.
#SBATCH --job-name=rawmed-generate
#SBATCH --array=1-4
#SBATCH --cpus-per-task=4
#SBATCH --mem=16G
#SBATCH --time=2:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
home=${RAWMED_HOME:-$SLURM_SUBMIT_DIR}
. "$home/slurm/common.sh" || exit

part=$((SLURM_ARRAY_TASK_ID - SLURM_ARRAY_TASK_MIN + 1))/$((SLURM_ARRAY_TASK_MAX - SLURM_ARRAY_TASK_MIN + 1))
launch generate "${1:?give RUN}" generate "$1" --part "$part" "${@:2}"
