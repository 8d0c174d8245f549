#!/usr/bin/env bash
# Usage: check_test.sh BUILD-FOLDER
# Each kind of mistake in a page is found, at its block.
set -euo pipefail
page=$(mktemp --suffix=.md)
trap 'rm -f "$page"' EXIT
expected=()

# Usage: plant LANGUAGE TEXT MESSAGE
plant() {
  expected+=("$(($(wc -l <"$page") + 1)): $3")
  # shellcheck disable=SC2016
  printf '```%s\n%s\n```\n' "$1" "$2" >>"$page"
}
plant console $'$ echo new\nold' "${page##*/} is out of date"
plant console '$ tutti explain everything' 'this fails'
plant console '$ echo srun' 'a test cannot run this'
plant sh 'tutti bench --algo spiral' 'this fails'
plant sh 'echo "' 'the shell cannot parse'
plant sh 'srun tutti dentist' 'there is no tutti dentist'
plant sh 'srun tutti bench --loudly' 'there is no option --loudly'
plant sh 'scripts/test --loudly' 'there is no option --loudly'
plant sh 'scripts/absent' 'there is no scripts/absent'
plant sh 'build/bin/absent_benchmark' 'nothing builds'
plant sh 'TUTTI_LOUDLY=1 srun ./program' 'nothing reads TUTTI_LOUDLY'
plant sh 'sudo apt-get install libabsent-dev' 'no script installs'
plant c 'tuttiBarrier();' 'this does not compile'
plant c 'int main(void) { return 1; }' 'the program fails'
plant diff $'-return 1;\n+return absent;' 'the changed program does not compile'
plant cpp 'Schedule absent(Position at) { return at; }' 'this does not compile'
plant cmake 'find_package(absent)' 'no source file has'
plant json '{"format": "tutti-profile", "version": 0}' 'this fails'
plant python 'if __name__ == "__main__": pass' 'tests/python runs'
plant rust 'fn main() {}' 'nothing checks'

if output=$("$(dirname "$0")/check.sh" "$1" "$page" 2>&1); then echo "the page passed" && exit 1; fi
for message in "${expected[@]}"; do
  [[ $output == *"$page:$message"* ]] || { printf '%s\nMissed: %s\n' "$output" "$message" && exit 1; }
done
