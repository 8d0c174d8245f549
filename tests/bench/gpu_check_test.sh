#!/usr/bin/env bash
# Tests scripts/gpu-check with fake programs and fake steps.
set -euo pipefail
script=$(realpath "$(dirname "$0")/../../scripts/gpu-check")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export OUT=$work/out

expect() {
  "${@:2}" && return
  echo "Expected that $1. The output was:" && cat "$work/said" && exit 1
}
said() { grep -qE "$1" "$work/said"; }
# ends_with STATUS COMMAND...
ends_with() {
  local status=0
  "${@:2}" &>"$work/said" || status=$?
  expect "the status is $1, not $status" test "$status" = "$1"
}
fake() { printf '#!/bin/sh\n%s\n' "$2" >"$1" && chmod +x "$1"; }
# Runs shell code with the script's functions at hand.
with_functions() { bash -c "source \"\$1\"; $1" test "$script" "$work"; }

# ---- Packing ----
mkdir -p "$work/build/bin" "$work/tools"
ends_with 2 "$script" pack "$work/build"
expect "a missing program is named" said 'bin/tutti is missing'
for program in tutti conformance_gpu gpu_real cuda_behaviour_gpu nccl_compare gpu_limits; do
  cp "$(command -v bash)" "$work/build/bin/$program"
done
ends_with 2 "$script" pack "$work/build"
expect "so is a missing drop-in" said 'libnccl.so.2 is missing'
install -D "$(command -v bash)" "$work/build/lib/tutti/libnccl.so.2"
# shellcheck disable=SC2016 # expanded by the inner shell
ends_with 2 with_functions 'most_kib=100; pack "$2/build"'
expect "a bundle over the limit is not left" test ! -e "$work/build/gpu-check"
ends_with 0 "$script" pack "$work/build"
tar -C "$work" -xzf "$work/build/gpu-check.tar.gz"
expect "bash's own library is carried" test -f "$work/gpu-check/lib/libtinfo.so.6"
expect "so is the drop-in" test -f "$work/gpu-check/lib/tutti/libnccl.so.2" -a -f "$work/gpu-check/torch_train.py"
expect "glibc is not" test ! -e "$work/gpu-check/lib/libc.so.6"

# ---- The real steps, on fake programs ----
for program in "$work"/gpu-check/bin/*; do fake "$program" 'echo "[  PASSED  ] 3 tests."'; done
# shellcheck disable=SC2016 # expanded by the fake
fake "$work/gpu-check/bin/tutti" 'for last; do :; done; case $last in *.json) echo {} >"$last" ;; esac; echo done'
fake "$work/tools/nvidia-smi" 'echo "Fake H100, 580.1"'
fake "$work/tools/sanitizer" 'echo "========= ERROR SUMMARY: 0 errors"'
export PATH=$work/tools:$PATH TUTTI_CHECK_SANITIZER=$work/tools/sanitizer TUTTI_CHECK_NCCL=$script TUTTI_CHECK_PYTHON=true
ends_with 0 "$work/gpu-check/run"
expect "every step passes" said '^19 passed, 0 failed, 0 not run'
expect "the summary has the card" grep -q 'Fake H100' "$OUT/summary.txt"
expect "there are eight files" test "$(find "$OUT" -type f | wc -l)" = 8

fake "$work/tools/sanitizer" 'echo "========= Error: Device not supported."; exit 1'
ends_with 3 env TUTTI_CHECK_NCCL="$work/absent" TUTTI_CHECK_PYTHON=false "$work/gpu-check/run"
expect "steps that cannot run do not pass" said '^14 passed, 0 failed, 4 not run'
expect "an earlier run's log is gone" test ! -e "$OUT/nccl.log"

fake "$work/gpu-check/bin/gpu_real" 'echo "Skipped: no usable GPU: none"; exit 77'
fake "$work/gpu-check/bin/cuda_behaviour_gpu" 'echo "no GPU: none"; echo "[  PASSED  ] 1 test."'
fake "$work/gpu-check/bin/conformance_gpu" 'echo "[  PASSED  ] 0 tests."'
ends_with 1 "$work/gpu-check/run"
expect "skipping is failing" said '^10 passed, 7 failed'

# shellcheck disable=SC2016 # expanded by the inner shell
ends_with 0 with_functions 'bundle=. out=. sum=0; step() { sum=$((sum + $2)); }; steps; echo $sum'
expect "the limits leave 20 s of 8 minutes to spare" test "$(cat "$work/said")" -le 460

# ---- Fake steps that misbehave ----
# shellcheck disable=SC2016 # expanded by the inner shell
ends_with 1 with_functions 'steps() {
    step hangs 1 tests sh -c "trap \"\" TERM; sleep 600"
    step fails 600 tests sh -c "echo why; exit 5"
    step litters 600 tests sh -c "sleep 600 & echo \$! >$out/pid"
  }; run_bundle "$2/gpu-check"'
expect "a hang is ended" said '^TIMED OUT +hangs'
expect "later steps still run" said '^FAILED +fails .* status 5: why'
expect "the summary counts them" said '^1 passed, 2 failed'
gone() {
  for _ in {1..600}; do
    grep -qs '^State:.*[RSD] (' "/proc/$1/status" || return 0
    sleep 0.1
  done
  return 1
}
expect "a step's stray process is ended" gone "$(cat "$OUT/pid")"
