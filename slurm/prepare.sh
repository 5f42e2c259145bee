#!/usr/bin/env bash
# sbatch slurm/prepare.sh RUN SPEC DATA [--set KEY=VALUE ...]
#SBATCH --job-name=rawmed-prepare
#SBATCH --cpus-per-task=4
#SBATCH --mem=16G
#SBATCH --time=2:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
home=${RAWMED_HOME:-$SLURM_SUBMIT_DIR}
. "$home/slurm/common.sh" || exit

usage="give RUN SPEC DATA"
launch prepare "${1:?$usage}" prepare "${2:?$usage}" --data "${3:?$usage}" --out "$1" "${@:4}"
