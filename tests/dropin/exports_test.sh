#!/usr/bin/env bash
# Usage: exports_test.sh LIBRARY [NVIDIA'S-LIBRARY]
# The library exports the names in names.txt, dlopen and no others, and lacks none that NVIDIA's has.
set -euo pipefail
export LC_ALL=C

exported() { nm --dynamic --defined-only --just-symbols "$1" | sort; }
listed() { awk '!/^#/ { for (i = 2; i <= NF; i++) print "nccl" $i "\npnccl" $i }' "$(dirname "$0")/names.txt" | sort; }

diff <(echo dlopen && listed) <(exported "$1")
readelf --dynamic "$1" | grep 'SONAME.*\[libnccl\.so\.2\]'
[[ ${1%.2} -ef $1 ]]
if [[ -f ${2:-} ]]; then
  theirs=$(exported "$2" | grep -E '^p?nccl')
  missing=$(comm -13 <(exported "$1") - <<<"$theirs")
  [[ -z $missing ]] || { echo "$2 also has: $missing" && exit 1; }
fi
