#!/usr/bin/env bash
# All that runs over real verbs, in one boot of scripts/with-soft-roce. The current folder is the build's.
set -uo pipefail
export TUTTI_SOCKET_IFNAME=lo
status=0

# Usage: run PROGRAM FILTER [VARIABLE=VALUE...]. Fails too if a test skips, or if the filter names none.
run() {
  echo "---- $*"
  env "${@:3}" "bin/$1" --gtest_brief=1 --gtest_filter="$2" 2>&1 | tee /tmp/output || status=1
  if grep -qE 'SKIPPED|PASSED  \] 0 ' /tmp/output; then status=1; fi
}

run link_test '*/rdma' TUTTI_TRANSPORT=rdma
# Emulation is slow, so this leaves out repeats that differ only above the links.
repeats='Reductions.*/ring:Reductions.*/tree:Reductions.*_shot:Reductions.*/hierarchical:*/two_level:UnevenBy.*/hierarchical:UnevenBy.*/direct:Reduced*:Split.*/processes'
run conformance_host "-$repeats" TUTTI_TRANSPORT=rdma TUTTI_TIMEOUT=300
echo "---- tutti doctor"
TUTTI_TRANSPORT=rdma bin/tutti doctor -n 2 | tee /tmp/output
grep -qzP '(?s)rdma +works\n.*0 and 1 ' /tmp/output || status=1
run host_test 'Algorithms/Disagreement.*/0:Disagreements.A*:Departure.Fails*' TUTTI_TRANSPORT=rdma
echo "---- soak"
bin/soak 1186 8 2 rdma || status=1  # the seed gives small worlds that span hosts
run rdma_test '*Verbs*'
exit $status
