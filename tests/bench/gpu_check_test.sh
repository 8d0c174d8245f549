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
for program in tutti conformance_gpu gpu_real cuda_behaviour_gpu nccl_compare gpu_limits large_counts_gpu; do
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
expect "and the Python package" test -f "$work/gpu-check/python/tutti/backend/module.cpp"
expect "glibc is not" test ! -e "$work/gpu-check/lib/libc.so.6"

# ---- The real steps, on fake programs ----
logged() { tar -xzOf "$OUT/$1-logs.tar.gz" "$1-logs/$2" | grep -qE "$3"; }
for program in "$work"/gpu-check/bin/*; do fake "$program" 'echo "[ RUN      ] A.B"; echo "[       OK ] A.B (0 ms)"'; done
fake "$work/tools/nvidia-smi" 'echo "Fake H100, 580.1"'
fake "$work/tools/tool" 'echo "[ RUN      ] A.B"; echo "[       OK ] A.B (0 ms)"'
export PATH=$work/tools:$PATH TUTTI_CHECK_NCCL=$script TUTTI_CHECK_PYTHON=true
export TUTTI_CHECK_SANITIZER=$work/tools/tool TUTTI_CHECK_NCU=$work/tools/tool
ends_with 0 "$work/gpu-check/run"
expect "every step passes" said '^27 passed, 0 failed, 0 not run'
expect "the table comes last" test "$(sed '1,/^==== Verdicts/d' "$work/said")" = "$(cat "$OUT/summary.txt")"
expect "the logs have the card" logged verdicts card.log 'Fake H100'
ends_with 0 "$work/gpu-check/run" sweep
expect "so does every step of the sweep" said '^14 passed, 0 failed, 0 not run'
expect "each phase leaves one archive" test "$(cd "$OUT" && echo *)" = 'summary.txt sweep-logs.tar.gz verdicts-logs.tar.gz'
ends_with 2 "$work/gpu-check/run" sweeps
ends_with 2 env TUTTI_CHECK_STEPS=absent "$work/gpu-check/run"

fake "$work/tools/tool" 'echo "========= Error: Device not supported."; exit 1'
ends_with 3 env TUTTI_CHECK_NCCL="$work/absent" TUTTI_CHECK_PYTHON=false "$work/gpu-check/run"
expect "steps that cannot run do not pass" said '^16 passed, 0 failed, 11 not run'

fake "$work/gpu-check/bin/gpu_real" 'echo "Skipped: no usable GPU: none"; exit 77'
fake "$work/gpu-check/bin/cuda_behaviour_gpu" 'echo "[ RUN      ] A.B"; echo "[  SKIPPED ] A.B (0 ms)"'
fake "$work/gpu-check/bin/gpu_limits" 'echo "Targets: 2 met, 10 missed"'
ends_with 1 env TUTTI_CHECK_STEPS='gpu_tests|cuda_behaviour|targets' "$work/gpu-check/run"
expect "skipping is failing, and so is a missed target" said '^0 passed, 3 failed, 0 not run'

fake "$work/gpu-check/bin/tutti" 'echo wrong; exit 1'
ends_with 1 "$work/gpu-check/run"
expect "a wrong all-reduce is run under the sanitizer" logged verdicts all_reduce_memcheck.log 'all_reduce.* -n 1$'
expect "and ends the phase" said '^1 passed, 4 failed, 2 not run'

for phase in verdicts sweep; do
  # shellcheck disable=SC2016 # expanded by the inner shell
  ends_with 0 with_functions 'bundle=. bin=. logs=. sum=0 verdict=passed
    step() { sum=$((sum + $2)); }; suite() { step "$@"; }; phase_'$phase'; echo $sum'
  expect "the limits of $phase leave 20 s of 8 minutes to spare" test "$(cat "$work/said")" -le 460
done

# ---- Fake steps that misbehave ----
# It runs each test that the filter does not exclude, as GoogleTest would with --gtest_fail_fast.
# shellcheck disable=SC2016 # expanded by the fake
fake "$work/tools/tests" 'for test in First Fails Crashes Hangs Last; do
    case $1 in *:T.$test*) continue ;; esac
    echo "[ RUN      ] T.$test"
    case $test${failed:-} in
      Fails) echo "[  FAILED  ] T.$test (0 ms)"; failed=1 ;;
      *1) echo "[  SKIPPED ] T.$test (0 ms)" ;;
      Crashes) kill -KILL $$ ;;
      Hangs) echo hanging; sleep 600 ;;
      *) echo "[       OK ] T.$test (0 ms)" ;;
    esac
  done; exit ${failed:-0}'
# The script's clock stands still until the fake hangs, so that a busy machine changes nothing.
# shellcheck disable=SC2016 # expanded by the inner shell
ends_with 1 with_functions 'unset SECONDS; SECONDS=0
  sleep() { command sleep "$@"; ! grep -q hanging "$output" || SECONDS=$((SECONDS + 10)); }
  phase_verdicts() { suite tests 600 "*" tests; }; run_bundle "$2/gpu-check"'
expect "a failure, a crash and a hang cost a test each" said '^FAILED +tests .* 2 passed, 0 skipped, 3 did not pass$'
for line in 'failed: T.Fails' 'crashed with status 137: T.Crashes' 'hung: T.Hangs'; do
  expect "the table says \"$line\"" said "$line"
done

# shellcheck disable=SC2016 # expanded by the inner shell
ends_with 1 with_functions 'phase_verdicts() {
    step hangs 1 sh -c "trap \"\" TERM; sleep 600"
    step fails 600 sh -c "echo why; exit 5"
    step litters 600 sh -c "sleep 600 & echo \$! >$out/pid"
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

# shellcheck disable=SC2016 # expanded by the inner shell
ends_with 143 with_functions 'phase_verdicts() { step cut 600 sh -c "echo first row; kill $$; sleep 600"; }
  run_bundle "$2/gpu-check"'
expect "an interrupted run keeps what its step had printed" logged verdicts cut.log '^first row'
