#!/usr/bin/env bash
# Includes point one way, as docs/architecture.md lays out; and each kind of include that does not is found.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# The vocabulary that has no I/O or threads in it.
pure='tutti\.h|tutti/detail/(core/\w+|text/(names|parse))\.hpp'
impure='(cstdio|cstdlib|csignal|ctime|chrono|filesystem|[fio]+stream|print|random'
impure+='|atomic|barrier|condition_variable|future|latch|(shared_)?mutex|semaphore|thread)$'
impure+='|cuda|(?!(limits|stddef|fmt/(core|format|ranges))\.h).*\.h'

# Prints each line under the folders $1 that includes a header matching $2, with the rule $3 that it breaks.
refuse() {
  # shellcheck disable=SC2086
  { grep -rnHP "^\s*#\s*include\s*[\"<](${2//\$/[\">]})" $1 || (($? == 1)); } | sed "s|\$|  <- $3|"
}

violations() {
  refuse 'include algorithms transport cuda src bench tools examples' '\.|.*/\.\./|tests/' 'name headers from the root, and no test'
  refuse 'include algorithms transport cuda src' '(bench|tools)/' 'the library does not use the command'
  refuse bench 'tools/' 'tools/ is above this folder'
  refuse 'include algorithms transport cuda' 'src/' 'src/ is above this folder'
  refuse 'include algorithms transport' 'cuda/' 'cuda/ is above this folder'
  refuse 'include transport' 'algorithms/' 'this folder knows nothing of algorithms'
  refuse 'include algorithms' 'transport/' 'this folder knows nothing of transports'
  refuse "algorithms $(find include -type f | grep -E "$pure")" "(?!algorithms/|$pure)(tutti/|$impure)" \
    'algorithms use no I/O, threads or CUDA'
  refuse src/nccl '(algorithms|transport|cuda|src(?!/nccl))/' 'the drop-in uses only the C API'
  refuse "$(find src -mindepth 1 -maxdepth 1 ! -name nccl)" 'src/nccl/' 'the drop-in is above the library'
  local above=api folder
  for folder in communicator bootstrap health settings; do
    refuse "src/$folder" "src/($above)/" 'that folder is above this one'
    above+="|$folder"
  done
  refuse examples '(algorithms|transport|cuda|src|bench|tools|tutti)/' 'examples use only the C API'
}

found=$(violations)
[[ -z $found ]] || { echo "$found" && exit 1; }

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
mkdir -p include/tutti/detail/core algorithms transport cuda src/{api,nccl,communicator,health,settings,bootstrap} bench tools examples
while read -r file header; do
  echo "#include $header" >"$file"
  [[ $(violations) == "$file:1:"* ]] || { echo "missed: $header in $file" && exit 1; }
  rm "$file"
done <<'END'
bench/a.cpp "tests/skip.hpp"
transport/a.cpp "../src/api/group.hpp"
src/api/a.cpp "bench/plan.hpp"
src/api/a.cpp "tools/options.hpp"
bench/a.cpp "tools/options.hpp"
cuda/a.cpp <src/api/group.hpp>
transport/a.cpp "cuda/engine.hpp"
transport/a.cpp "algorithms/step.hpp"
algorithms/a.cpp "transport/link.hpp"
algorithms/a.cpp <thread>
algorithms/a.cpp <unistd.h>
algorithms/a.cpp <cuda_runtime_api.h>
algorithms/a.cpp "tutti/detail/os/descriptor.hpp"
include/tutti/detail/core/call.hpp <fstream>
src/health/a.cpp "src/communicator/link_table.hpp"
src/nccl/a.cpp "src/api/handle.hpp"
src/api/a.cpp "src/nccl/errors.hpp"
examples/a.c "tutti/detail/core/error.hpp"
END
