#!/usr/bin/env bash
# sbatch --partition=NAME --account=NAME scripts/train.sbatch experiment=yolo9000 data.root=/datasets
#
# Submit it with Espalier's environment active, or set PYTHON to that environment's python.
# Change the size here or on sbatch's command line. Espalier takes its devices and nodes from srun.
#SBATCH --job-name=espalier
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --mem=64G
#SBATCH --time=24:00:00
# Five minutes before the time is up, the job saves and requeues itself.
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

export SRUN_CPUS_PER_TASK="${SLURM_CPUS_PER_TASK:-1}"  # some releases of SLURM do not pass it on
exec srun --kill-on-bad-exit=1 "${PYTHON:-python}" -m espalier train "$@"
