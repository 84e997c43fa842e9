#!/usr/bin/env bash
# Several machines: set NNODES, NODE_RANK, MASTER_ADDR and PORT on each.
set -euo pipefail
: "${2:?usage: dist_train.sh CONFIG PROCESSES [options of train.py]}"

# MMEngine imports yapf, whose first import writes a cache non-atomically. That must precede parallel imports.
"${PYTHON:-python}" -c "import yapf"
exec "${PYTHON:-python}" -m torch.distributed.run --nproc-per-node "$2" --nnodes "${NNODES:-1}" \
    --node-rank "${NODE_RANK:-0}" --master-addr "${MASTER_ADDR:-127.0.0.1}" --master-port "${PORT:-29500}" \
    -- "$(dirname "$0")/train.py" "$1" --launcher pytorch "${@:3}"
