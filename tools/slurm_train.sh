#!/usr/bin/env bash
# GPUS (the total), GPUS_PER_NODE, CPUS_PER_TASK and SRUN_ARGS set the job's resources.
set -euo pipefail
: "${4:?usage: slurm_train.sh PARTITION JOB_NAME CONFIG WORK_DIR [options of train.py]}"
gpus=${GPUS:-8}
per_node=${GPUS_PER_NODE:-$((gpus < 8 ? gpus : 8))}
read -ra srun_args <<<"${SRUN_ARGS:-}"

# MMEngine imports yapf, whose first import writes a cache non-atomically. That must precede parallel imports.
"${PYTHON:-python}" -c "import yapf"
exec srun --partition="$1" --job-name="$2" --ntasks="$gpus" --ntasks-per-node="$per_node" --gres="gpu:$per_node" \
    --cpus-per-task="${CPUS_PER_TASK:-4}" --kill-on-bad-exit=1 "${srun_args[@]}" \
    "${PYTHON:-python}" -u "$(dirname "$0")/train.py" "$3" --work-dir "$4" --launcher slurm "${@:5}"
