#!/usr/bin/env bash
# The checks that need a CUDA card. Name some of `tests`, `sanitizer` and `race` to run those alone;
# SELECT, an expression for pytest's -k, narrows the first two. They need the extras `cuda` and
# `test`, compute-sanitizer from the CUDA toolkit, and JAX if it is to race.
set -uo pipefail
cd "$(dirname "$0")/.."
export OMP_NUM_THREADS=1 PYTHONUNBUFFERED=1
python=${PYTHON:-python3}
pytest=("$python" -m pytest -q -rfE --tb=short)
selected="(${SELECT:-test})"

tests() { "${pytest[@]}" -n 8 tests/tensors -k "(cuda or card) and $selected"; }

# Without PyTorch's pool of memory, each tensor ends where its allocation does.
sanitize() {
    local share=(tests/tensors/test_{values,gradients}.py -k "cuda and not gradcheck and $selected and $2")
    "${pytest[@]}" --collect-only "${share[@]}" >/dev/null
    (($? == 5)) && return # SELECT leaves no test in this share.
    PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool "$1" --error-exitcode 1 \
        --target-processes all --report-api-errors no --show-backtrace no "${pytest[@]}" "${share[@]}"
}

# Each share of the tests gets a sanitizer of its own: one that follows pytest's workers can stall.
# No kernel shares memory or waits at a barrier, so racecheck and synccheck have nothing to see.
sanitizer() {
    local kind precision job jobs=() status=0
    for kind in samples 'not samples and normal' 'not samples and not normal'; do
        for precision in float32 float64 'not float32 and not float64'; do
            sanitize memcheck "($kind) and $precision" &
            jobs+=($!)
        done
        sanitize initcheck "($kind) and float32" &
        jobs+=($!)
    done
    for job in "${jobs[@]}"; do wait "$job" || status=1; done
    return $status
}

race() { "$python" -m bench.card; }

"$python" -c 'import torch; assert torch.cuda.is_available(), "PyTorch sees no CUDA card"' || exit
(($#)) || set -- tests sanitizer race
failed=0
for check; do
    start=$SECONDS
    "$check"
    status=$?
    ((status == 0)) || failed=1
    echo "=== $check (exit $status, $((SECONDS - start)) s)"
done
exit $failed
