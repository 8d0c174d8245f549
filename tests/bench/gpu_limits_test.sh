#!/usr/bin/env bash
# Usage: gpu_limits_test.sh PROGRAM
# Runs each part of gpu_limits on the CUDA stand-in, whose times mean nothing.
set -euo pipefail
program=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# limits STATUS MACHINE ARGUMENT...
limits() {
  local status=0
  CUDA_STANDIN=$2 "$program" "${@:3}" &>"$work/said" || status=$?
  ((status == $1)) || { echo "gpu_limits ${*:3} ended with $status:" && cat "$work/said" && exit 1; }
}
said() { grep -qE -e "$1" "$work/said" || { echo "Expected /$1/ in:" && cat "$work/said" && exit 1; }; }

limits 0 devices=1 1M 1
said '^8 ranks: 1 KiB, 1 in a graph: .* target \+3 us'
said '^2 ranks: 1048576 bytes by two_shot on 4 blocks each: .* target 25'
said '^4 processes: '

number='[0-9.]+'
on_one_gpu="^--set l2=$number,dram=$number,fence=$number,store_rate=$number,load_rate=$number,pcie=$number"
limits 0 devices=2,peers=absent constants 1M 1
said '^Not measured: one_way and round_trip'
said "$on_one_gpu\$"
limits 0 devices=2 constants 1M 1
said "$on_one_gpu,round_trip=$number,one_way=$number\$"

# The library refuses a slot of 7 bytes, which must cost only the points that have it.
echo earlier >"$work/points"
TUTTI_GPU_TUNING=tile=1024 limits 1 devices=1 sweep "$work/points" ranks=2 bytes=1K,8K slot=7,8192 blocks=1,2
said '^2 ranks, tile=1024,slot=7,blocks=2: failed: .*TUTTI_GPU_TUNING'
said '4 of 8 points failed'
cp "$work/points" "$work/said"
said '^earlier$'
said '"label":"tile=1024,slot=8192,blocks=2".*"bytes":8192,.*"wrong":0'
