#!/bin/bash
#SBATCH --job-name=fine-tune
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --time=4:00:00
#SBATCH --reprieve

# usage: sbatch srun.sbatch train_ddp.py TEXT_FILE OUTPUT_FOLDER [OPTION]...
#
# One task is one rank. For GPUs, set --gpus-per-node and --ntasks-per-node to the same number.
export MASTER_ADDR=${MASTER_ADDR:-$(hostname)}
export MASTER_PORT=${MASTER_PORT:-$((20000 + SLURM_JOB_ID % 10000))}
export WORLD_SIZE=$SLURM_NTASKS LOCAL_WORLD_SIZE=$SLURM_NTASKS_PER_NODE

# shellcheck disable=SC2016 # each task expands these
srun bash -c 'RANK=$SLURM_PROCID LOCAL_RANK=$SLURM_LOCALID exec python "$@"' - "$@"
