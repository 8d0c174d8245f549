#!/usr/bin/env bash
# Usage: tests/learn/course.sh BIN-FOLDER [--write]
# Runs the commands in the console blocks of the course and of explain.md, and fails if the output shown there,
# or a figure that they draw, differs. --write brings those up to date instead.
set -euo pipefail
bin=$(realpath "$1")
docs=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../../docs")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/figures"
ln -s "$bin/course_master" "$work/master"
ln -s "$bin/course_mistaken" "$work/mistaken"
cd "$work"

with_fresh_output() {
  local line in_console=false
  while IFS= read -r line; do
    case $line in
      '```console') in_console=true ;;
      '```') in_console=false ;;
      '$ '*) ;;
      *) if $in_console; then continue; fi ;;
    esac
    printf '%s\n' "$line"
    if $in_console && [[ $line == '$ '* ]]; then PATH=$bin:$PATH bash -o pipefail -c "${line#\$ }" </dev/null; fi
  done
}

pages=(course.md explain.md)
for page in "${pages[@]}"; do with_fresh_output <"$docs/$page" >"$page"; done
for made in "${pages[@]}" figures/*; do
  if [[ ${2:-} == --write ]]; then
    install -D -m 644 "$made" "$docs/$made"
  else
    diff -u "$docs/$made" "$made"
  fi
done
