#!/usr/bin/env bash
# A cell is the median of a library's runs, for the library that is fastest in that cell.
set -euo pipefail
table=$(dirname "$(realpath "${BASH_SOURCE[0]}")")/../../scripts/compare-table
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT

# run SPEED-UP-AT-8 SPEED-UP-AT-1M
run() {
  echo 'collective size MPI us Tutti us speed-up line ns'
  printf 'gather %s 1.000 1.000 %s nan\n' 8 "$1" 1M "$2"
  echo 'geometric mean 7.00, worst 7.00'
}
{ run 10.00 3.00 && run 0.10 3.00 && run 2.00 3.00; } >"$folder/one"
{ run 4.00 0.25 && run 4.00 0.75; } >"$folder/other"
diff <("$table" "$folder/one" "$folder/other") - <<'END'
| | 8 | 1M |
|---|---|---|
| gather | 2.00 | 0.50 |

The geometric mean is 1.00, and the worst cell 0.50.
END
[[ $("$table" /dev/null 2>&1) == *'no output of scripts/compare'* ]]
