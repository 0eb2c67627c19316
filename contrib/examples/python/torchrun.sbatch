#!/bin/bash
#SBATCH --job-name=fine-tune
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --time=4:00:00
#SBATCH --reprieve

# usage: sbatch torchrun.sbatch train_ddp.py TEXT_FILE OUTPUT_FOLDER [OPTION]...
#
# One torchrun on each node starts a rank for each of its GPUs. For those, set --gpus-per-node.
export MASTER_ADDR=${MASTER_ADDR:-$(hostname)}
export MASTER_PORT=${MASTER_PORT:-$((20000 + SLURM_JOB_ID % 10000))}

# shellcheck disable=SC2016 # each task expands these
srun bash -c 'exec torchrun --nnodes="$SLURM_NNODES" --node-rank="$SLURM_NODEID" \
    --nproc-per-node="${SLURM_GPUS_ON_NODE:-1}" \
    --master-addr="$MASTER_ADDR" --master-port="$MASTER_PORT" "$@"' - "$@"
