#!/usr/bin/env bash
# Usage: tests/docs/check.sh BUILD-FOLDER [--write] [PAGE...]
# Checks each fenced block of the pages (by default, the whole manual) in the way that its language asks for;
# docs/contributing.md has the table. --write brings outputs and figures up to date instead of comparing them.
set -euo pipefail
shopt -s nullglob
here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
root=$(realpath "$here/../..")
build=$(realpath "${1:?name the build folder}")
shift
write=false
if [[ ${1:-} == --write ]]; then write=true && shift; fi
(($#)) || set -- "$root/README.md" "$root"/docs/*.md
mapfile -t pages < <(realpath "$@")
sources=("$root"/{.ci,CMakeLists.txt,algorithms,bench,cuda,examples,include,python,scripts,src,tests,transport})
cuda_include=$(sed -n 's|^CUDAToolkit_BIN_DIR:[A-Z]*=\(/.*\)|\1/../include|p' "$build/CMakeCache.txt")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export TUTTI_SOCKET_IFNAME=lo
# shellcheck source=tests/docs/commands.sh
source "$here/commands.sh"

# Says where the page is wrong. The checks go on, so that one run shows every fault.
wrong() { echo "${page#"$root"/}:$block_line: $*" | tee -a "$scratch/faults" >&2; }

# Builds the program in file $1 as ./$2.
build_program() {
  local libraries=(-Lbuild/lib -ltutti "-Wl,-rpath,$build/lib" -pthread)
  case $1 in
    *.c) cc -std=gnu99 -Wall -Werror -Iinclude "$1" "${libraries[@]}" -o "$2" ;;
    *) c++ -std=c++20 -I. -Iinclude "$1" build/algorithms/libtutti_{verifier,algorithms}.a -lfmt "${libraries[@]}" -o "$2" ;;
  esac
}

# If a command of the page compiles the program, it is saved under that command's name for it, and left to that.
check_program() {
  program=$(tail -n "+$block_line" "$page" | grep -oP -m1 "^(cc|g\+\+) (.* )?\K\w+\.$1\b") || program=
  printf %s "$2" >"${program:-program.$1}"
  [[ -z $program ]] || return 0
  program=program.$1
  rm -f program
  { build_program "$program" program && ./program >/dev/null; } || wrong "the program fails"
}

is_quotation() {
  local file text=${1//[[:space:]]/} first
  read -r first <<<"$1"
  while read -r file; do
    [[ $(tr -d '[:space:]' <"$file") != *"$text"* ]] || return 0
  done < <(grep -rlIF --exclude-dir=docs -e "$first" "${sources[@]}")
  return 1
}

check_quotation() { is_quotation "$1" || wrong "no source file has these lines"; }

# C is compiled as statements, and C++ as definitions.
check_fragment() {
  if is_quotation "$2" || [[ $2 == *cuda* && -z $cuda_include ]]; then return; fi
  local compile=(cc -fsyntax-only -Werror -I"$root" -Iinclude ${cuda_include:+-isystem "$cuda_include"})
  case $1 in
    c) "${compile[@]}" -std=c99 -include "$here/given.h" -x c - <<<"void statements(void) { $2 }" ;;
    cpp) "${compile[@]}" -std=c++20 -I"$root/tests/standin/include" -include "$here/given.hpp" -x c++ - <<<"$2" ;;
  esac || wrong "this does not compile with what tests/docs/given.* declare"
}

check_diff() {
  local removed added text
  removed=$(sed -n 's/^-//p' <<<"$1") added=$(sed -n 's/^+//p' <<<"$1")
  text=$(cat "${program:-/dev/null}")
  if [[ $text == *"$removed"* ]]; then
    printf '%s\n' "${text/"$removed"/"$added"}" >"mistaken.${program##*.}"
    build_program "mistaken.${program##*.}" mistaken || wrong "the changed program does not compile"
  else
    check_quotation "$added"
  fi
}

# Checks a block in language $1 with text $2, and prints the text as it should be.
check_block() {
  case $1:$2 in
    console:*) with_fresh_output "$2" && return ;;
    sh:*) check_commands "$2" ;;
    c:*'int main('* | cpp:*'int main('*) check_program "$1" "$2" ;;
    c:* | cpp:*) check_fragment "$1" "$2" ;;
    python:*__main__*) [[ $page == */pytorch.md ]] || wrong "tests/python runs the program of pytorch.md alone" ;;
    cmake:* | python:*) check_quotation "$2" ;;
    diff:*) check_diff "$2" ;;
    json:*) printf %s "$2" >block.json && run 'TUTTI_PROFILE=block.json tutti bench all_reduce' ;;
    :* | text:*) ;;
    *) wrong "nothing checks the language '$1'" ;;
  esac
  printf %s "$2"
}

# Checks every block of the page, and prints the page as it should be.
check_blocks() {
  local line number=0 block_line=0 language text program=
  while IFS= read -r line <&3; do
    number=$((number + 1))
    if [[ ! $line =~ ^\ *\`\`\`(.*) ]]; then
      if ((block_line)); then text+=$line$'\n' && continue; fi
    elif ((block_line)); then
      check_block "$language" "$text"
      block_line=0
    else
      block_line=$number language=${BASH_REMATCH[1]} text=
    fi
    printf '%s\n' "$line"
  done 3<"$page"
  ((!block_line)) || wrong "the block is not closed"
}

# Each page starts afresh, in a folder that looks like a built checkout and is also the reader's home.
check_page() (
  local page=$1 made
  cd "$(mktemp -d -p "$scratch")"
  export HOME=$PWD
  furnish
  check_blocks >"${page##*/}" </dev/null
  for made in "${page##*/}" figures/*; do
    if $write; then
      install -D -m 644 "$made" "${page%/*}/$made"
    else
      diff -u "${page%/*}/$made" "$made" || block_line=1 wrong "$made is out of date. --write renews it"
    fi
  done
)

for page in "${pages[@]}"; do check_page "$page"; done
[[ ! -e $scratch/faults ]]
