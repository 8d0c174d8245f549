#!/usr/bin/env bash
# Usage: model_test.sh BUILD-FOLDER
# Runs scripts/gpu-model on small sizes. It checks results and messages, and no times.
set -euo pipefail
root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../../..")
build=$(realpath "$1")
# shellcheck source=scripts/prerequisites.sh
source "$root/scripts/prerequisites.sh"

# Where no test may skip, the script fetches nvdisasm or fails.
if ! installed_nvdisasm >/dev/null && [[ ${TUTTI_TEST_NO_SKIP:-0} != 1 ]]; then
  echo "Skipped: nvdisasm is missing; scripts/gpu-model installs it"
  exit 77
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

model() { "$root/scripts/gpu-model" --dir "$build" --no-build "$@" >"$work/out" 2>&1; }
failed() { echo "FAILED: $1" && tail -n 20 "$work/out" && exit 1; }

# Usage: passes LINES ARGUMENT...
passes() {
  local result=' [0-9]+ blocks +[0-9]+\.[0-9]+ us +[0-9]+\.[0-9]+ GB/s +modelled$'
  model "${@:2}" || failed "${*:2}"
  [[ $(grep -cE "$result" "$work/out") == "$1" && $(tail -n 1 "$work/out") =~ $result ]] ||
    failed "${*:2} must end with $1 lines of results"
}

# Usage: refuses MESSAGE ARGUMENT...
refuses() {
  if model "${@:2}" || ! grep -qF -- "$1" "$work/out" || grep -q 'GB/s' "$work/out"; then
    failed "${*:2} must fail with \"$1\" and give no time"
  fi
}

# Usage: refuses_edited MESSAGE SED-SCRIPT
refuses_edited() {
  sed -E "$2" "$build/cuda/kernel.sm_90.sass" >"$work/edited.sass"
  refuses "$1" all_reduce -n 2 -d float32 --bytes 1K --sass "$work/edited.sass"
}

passes 1 all_reduce -n 8 -d bf16 --bytes 1K
passes 20 all -n 3 -d bf16 --bytes 1K,300K --offset 1
passes 72 all_reduce -n 3 -d all --op all --bytes 1K
passes 2 all_reduce -n 4 -b 64K -e 128K --algo ring --blocks 1 --latencies high --set fence=2,l2=300
grep -qE ' ring +1 blocks' "$work/out" || failed "--algo and --blocks must reach the library"
grep -qE 'l2=300,dram=750,.*fence=2,' "$work/out" || failed "--set must change the chosen latencies"
passes 1 all_gather -n 2 --bytes 1K --trace
grep -q ' EXIT' "$work/out" || failed "--trace must follow a warp to its end"

refuses_edited "wrong result" 's/ FADD / FMUL /'
refuses_edited "unknown instruction FNEW" 's/ FADD / FNEW /'
refuses_edited "unknown modifier .SAT of FADD" 's/ FADD / FADD.SAT /'
refuses '"l3=1"' --set l3=1
echo "All passed"
