#!/usr/bin/env bash
# sbatch [--nodes=N --ntasks-per-node=G --gpus-per-node=G] slurm/train_codec.sh [RUN [--set KEY=VALUE ...]]
#SBATCH --job-name=rawmed-train_codec
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=4
#SBATCH --mem=16G
#SBATCH --time=2:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append
home=${RAWMED_HOME:-$SLURM_SUBMIT_DIR}
. "$home/slurm/common.sh" || exit

choose_run "$@"
launch train_codec "$run" train "$run" --stage codec "${@:2}"
