#!/bin/bash
#SBATCH --job-name=train
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --time=30
#SBATCH --reprieve

# usage: sbatch train.sbatch PATH/TO/train TEXT_FILE CHECKPOINT_DIRECTORY [STEPS [PAUSE_MS]]
#
# After a requeue this script runs again from the top, and training goes on where it stopped.
srun --mpi=pmi2 "$@"
