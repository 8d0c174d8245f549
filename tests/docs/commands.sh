# shellcheck shell=bash disable=SC2154
# The part of check.sh that deals with the manual's commands.

# Marks of a command that needs a GPU, another host, a launcher or a package, or has a PLACEHOLDER.
needs_more='RANK|ROOT|ADDR|SECRET|IFNAME|rdma|--gpus|cuda|nccl|torchrun|mpirun|srun|ssh|sudo|pip |python| [A-Z]{3,}( |$)'

# Fills the current folder with what the pages take their reader to have.
furnish() {
  mkdir figures
  ln -s "$root"/{algorithms,examples,include} .
  ln -s "$build" build
  cp examples/all_reduce.c program.c
  cp build/bin/example_all_reduce program
  cp program my_program
  export LD_LIBRARY_PATH=$build/lib
  if grep -q after.json "$page"; then tutti bench all_reduce --json after.json >/dev/null; fi
}

# Whether a link counts as slow depends on what else the machine is doing.
doctor_but_for_timings() {
  "$build/bin/tutti" "$@" | tee "$scratch/doctor" ||
    { grep -q '^Problem: .* is slow' "$scratch/doctor" && ! grep -qP '^Problem: (?!.* is slow)' "$scratch/doctor"; }
}

# The real command, with its measurements cut short. Of two values for an option it takes the last.
tutti() {
  case ${1:-} in
    bench) set -- "$@" -b 1K -e 1K --seconds 0.001 ;;
    tune) set -- "$@" --seconds 0.001 --max-error 1000 ;;
    doctor) doctor_but_for_timings "$@"; return ;;
  esac
  "$build/bin/tutti" "$@"
}

run() {
  local command=${1//build\/bin\/tutti /tutti }
  eval "${command//scripts\/bench/tutti bench}" >"$scratch/output" 2>&1 ||
    wrong "this fails: $1"$'\n'"$(tail "$scratch/output")"
}

with_fresh_output() {
  local line
  while IFS= read -r line; do
    [[ $line == '$ '* ]] || continue
    printf '%s\n' "$line"
    if [[ $line =~ $needs_more ]]; then
      wrong "a test cannot run this, so it belongs in an sh block: $line"
    else
      eval "${line#\$ }" </dev/null || wrong "this fails: $line"
    fi
  done <<<"$1"
}

can_run() {
  local quick='^(\w+=\S* +)*(tutti|build/bin/tutti|scripts/bench|cc|g\+\+|cmake --install|export|\./\w+)( |$)'
  [[ $1 =~ $quick && ! $1 =~ $needs_more ]]
}

is_in_sources() { grep -rqIw --exclude-dir=docs -e "$1" "${sources[@]}"; }

# The scripts, programs, packages, settings and options that a command names must all exist.
check_names() {
  local word words help='' packages=false previous=''
  read -ra words <<<"${1//[()=]/ }"
  for word in "${words[@]}"; do
    if [[ "$previous $word" =~ (^|/bin/)tutti\ [a-z]+$ ]]; then
      help=$("$build/bin/tutti" "$word" --help)
      [[ $help == *"tutti $word"* ]] || wrong "there is no tutti $word"
    fi
    case $word in
      -- | '&&' | '|') help='' packages=false ;;
      --*) [[ -z $help ]] || grep -qw -e "$word" <<<"$help" || wrong "there is no option $word" ;;
      scripts/bench) help=$("$build/bin/tutti" bench --help) ;;
      scripts/* | ../scripts/* | tests/* | examples/* | .ci/*)
        help=$(cat "$root/${word#../}" "$root/scripts/build") || wrong "there is no $word"
        ;;
      build/bin/*) is_in_sources "${word##*/}" || wrong "nothing builds $word" ;;
      TUTTI_* | -DTUTTI_*) is_in_sources "${word#-D}" || wrong "nothing reads ${word#-D}" ;;
      install) [[ $previous != apt-get ]] || packages=true ;;
      *) ! $packages || is_in_sources "$word" || wrong "no script installs the package $word" ;;
    esac
    previous=$word
  done
}

check_commands() {
  local command
  bash -n <<<"$1" || { wrong "the shell cannot parse this" && return; }
  while read -r command; do
    command=${command%% #*}
    check_names "$command"
    if can_run "$command"; then run "$command" </dev/null; fi
  done <<<"${1//\\$'\n'/}"
}
