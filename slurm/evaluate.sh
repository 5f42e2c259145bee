#!/usr/bin/env bash
# sbatch slurm/evaluate.sh RUN [OPTIONS ...]
#SBATCH --job-name=rawmed-evaluate
#SBATCH --cpus-per-task=4
#SBATCH --mem=16G
#SBATCH --time=2:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
home=${RAWMED_HOME:-$SLURM_SUBMIT_DIR}
. "$home/slurm/common.sh" || exit

launch evaluate "${1:?give RUN}" evaluate "$@"
