#!/usr/bin/env bash
# Several machines: set NNODES, NODE_RANK, MASTER_ADDR and PORT on each.
set -euo pipefail
: "${3:?usage: dist_test.sh CONFIG WEIGHTS PROCESSES [options of test.py]}"

# MMEngine imports yapf, whose first import writes a cache non-atomically. That must precede parallel imports.
"${PYTHON:-python}" -c "import yapf"
exec "${PYTHON:-python}" -m torch.distributed.run --nproc-per-node "$3" --nnodes "${NNODES:-1}" \
    --node-rank "${NODE_RANK:-0}" --master-addr "${MASTER_ADDR:-127.0.0.1}" --master-port "${PORT:-29500}" \
    -- "$(dirname "$0")/test.py" "$1" "$2" --launcher pytorch "${@:4}"
