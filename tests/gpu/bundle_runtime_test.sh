#!/usr/bin/env bash
# The steps of scripts/gpu-check get the machine's own C++ runtime, unless it is too old for the bundle.
set -euo pipefail
script=$(realpath "$(dirname "$0")/../../scripts/gpu-check")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export OUT=$work/out

mkdir -p "$work"/{bin,lib/tutti,tools}
echo '#include <new>
int main() { delete new int; }' | c++ -x c++ - -o "$work/lib/tutti/libnccl.so.2"
for program in tutti conformance_gpu gpu_real cuda_behaviour_gpu nccl_compare gpu_limits large_counts_gpu; do
  cp "$work/lib/tutti/libnccl.so.2" "$work/bin/$program"
done
"$script" pack "$work" >/dev/null

runtime_of_a_step() {
  # shellcheck disable=SC2016 # expanded by the inner shell
  bash -c 'source "$1"; real_ldd=$3; phase_verdicts() { step loads 600 "$real_ldd" "$bundle/bin/tutti"; }; run_bundle "$2"' \
    test "$script" "$work/gpu-check" "$ldd" >/dev/null
  tar -xzOf "$OUT/verdicts-logs.tar.gz" verdicts-logs/loads.log | grep 'libstdc++'
}
ldd=$(command -v ldd)
runtime=$(runtime_of_a_step)
[[ $runtime != *"$work"* ]] || { echo "The bundle hides a runtime that would do: $runtime" && exit 1; }

printf '#!/bin/sh\necho "version GLIBCXX_3.4.99 not found"\n' >"$work/tools/ldd"
chmod +x "$work/tools/ldd"
runtime=$(PATH=$work/tools:$PATH runtime_of_a_step)
[[ $runtime == *"$work"* ]] || { echo "A runtime that is too old was used: $runtime" && exit 1; }
