#!/usr/bin/env bash
# Usage: exec_test.sh BUILD-FOLDER
# shellcheck disable=SC2016 # the programs that are started expand these
set -euo pipefail
build=$(realpath "$1")
tests=$(realpath "$(dirname "$0")")
tutti=$build/bin/tutti library=$build/lib/tutti/libnccl.so.2
work=$(realpath "$(mktemp -d)")
trap 'find "/tmp/tutti-exec-$EUID" -lname "$work/*" -delete 2>/dev/null || true; rm -rf "$work"' EXIT
unset LD_PRELOAD

# shellcheck source=tests/dropin/gives.sh
source "$tests/gives.sh"

gives 0 "$library" "tutti: using $library as NCCL 2.28.99" "$tutti" exec -- printenv LD_PRELOAD
gives 0 "$library" '' "$tutti" exec printenv LD_PRELOAD
gives 0 1 '' "$tutti" exec -- printenv TUTTI_REPLACE_GLOO
gives 0 0 '' "$tutti" exec -- "$tutti" exec --keep-gloo -- printenv TUTTI_REPLACE_GLOO
gives 0 "$library" '' "$tutti" exec -- "$tutti" exec -- printenv LD_PRELOAD
ln -s "$tutti" "$work/linked"
gives 0 "$library" '' "$work/linked" exec -- printenv LD_PRELOAD

# ---- Arguments, input and the exit status pass untouched ----
odd=('' 'a b' '[x,y]' -- --help -h --version ++ bench '$HOME' '"' $'two\nlines' é '')
gives 0 "$(printf '<%s>' "${odd[@]}")" '' "$tutti" exec -- printf '<%s>' "${odd[@]}"
gives 0 typed '' "$tutti" exec -- cat <<<typed
gives 41 '' '' "$tutti" exec -- sh -c 'exit 41'
gives 143 '' '' "$tutti" exec -- sh -c 'kill $$'
gives 127 '' 'cannot run no-such-program: No such file' "$tutti" exec -- no-such-program
gives 126 '' 'Permission denied' "$tutti" exec -- "$work"
gives 2 '' 'exec needs a program' "$tutti" exec
gives 2 '' 'exec needs a program' "$tutti" exec --
gives 2 '' 'exec has no option -n' "$tutti" exec -n 2 true
[[ $("$tutti" exec --help) == *PROGRAM* ]]

# ---- An existing preload stays ahead, but for another NCCL ----
cp "$(ldd "$tutti" | awk '$1 == "libm.so.6" { print $3 }')" "$work/libnccl.so.2"
gives 0 "libm.so.6:$library:$work/libnccl.so.2" '' \
  env "LD_PRELOAD=$work/libnccl.so.2 libm.so.6" "$tutti" exec -- printenv LD_PRELOAD

# ---- A prefix elsewhere, whose path LD_PRELOAD cannot hold ----
prefix="$work/my tools: 2"
mkdir -p "$prefix"/{bin,lib/tutti}
cp "$tutti" "$prefix/bin"
cp -P "$build"/lib/libtutti.so* "$prefix/lib"
gives 1 '' "cannot load $prefix/lib/tutti/libnccl.so.2" "$prefix/bin/tutti" exec -- true
cp "$library" "$prefix/lib/tutti"
gives 0 "$prefix/lib/tutti/libnccl.so.2" "using $prefix/lib/tutti/libnccl.so.2" \
  "$prefix/bin/tutti" exec -- sh -c 'cd / && grep -om1 "/.*libnccl.*" /proc/self/maps'
gives 0 "$(realpath "$prefix/lib/libtutti.so")" '' "$prefix/bin/tutti" exec -- bash "$tests/loaded_tutti.sh"
