#!/usr/bin/env bash
# Usage: loading_test.sh BUILD-FOLDER
# Under `tutti exec` a program keeps its own libraries, and takes all of NCCL from Tutti.
# shellcheck disable=SC2016 # $ORIGIN is for the dynamic linker
set -euo pipefail
build=$(realpath "$1")
tutti=$build/bin/tutti library=$build/lib/tutti/libnccl.so.2
work=$(realpath "$(mktemp -d)")
trap 'rm -rf "$work"' EXIT
# shellcheck source=tests/dropin/gives.sh
source "$(dirname "$0")/gives.sh"
unset LD_PRELOAD LD_LIBRARY_PATH
export TUTTI_SOCKET_IFNAME=lo CUDA_VISIBLE_DEVICES=-1
cd "$work"

# shared FILE SOURCE [OPTION...]
shared() {
  mkdir -p "$(dirname "$1")"
  cc -shared -fPIC -o "$1" "-Wl,-soname,${1##*/},--enable-new-dtags" -x c - -x none "${@:3}" <<<"$2"
}
needs() { readelf --dynamic "$1" | sed -n 's/.*NEEDED.*\[\(.*\)\]/\1/p'; }
not_glibc() { grep -vE '^(lib(c|m|dl|rt|pthread)\.so|ld-linux)' || true; }

# For each pair of arguments, opens the library and prints what the function returns.
cat >caller.c <<'END'
#include <dlfcn.h>
#include <stdio.h>
int main(int count, char** words) {
  for (int i = 1; i < count; i += 2) {
    void* library = dlopen(words[i], RTLD_NOW);
    if (!library) return fputs(dlerror(), stderr), 1;
    printf("%d;", ((int (*)(void))dlsym(library, words[i + 1]))());
  }
}
END
cc caller.c -o caller -ldl

# ---- The preload hides none of an environment's libraries ----
gives 0 '' '' not_glibc < <(needs "$library")
for name in libstdc++.so.6 libgcc_s.so.1 $(needs "$build/lib/libtutti.so" | not_glibc); do
  shared "newer/$name" 'int only_in_newer(void) { return 5; }' -nostdlib
  shared newer/module.so 'int only_in_newer(void); int use(void) { return only_in_newer(); }' \
    -nostdlib "newer/$name" '-Wl,-rpath,$ORIGIN'
  gives 0 '5;' '' "$tutti" exec -- ./caller newer/module.so use
done

# ---- Nor does the first call, where the program has a DT_RPATH, as conda's have ----
mkdir conda
ldd "$build/lib/libtutti.so" | awk '$2 == "=>" { print $1, $3 }' | not_glibc | cut -d ' ' -f 2 | xargs cp -t conda
cc caller.c -o conda/caller -ldl '-Wl,--disable-new-dtags,-rpath,$ORIGIN'
"$tutti" exec -- env LD_DEBUG=libs conda/caller libnccl.so.2 ncclGroupStart 2>loaded >/dev/null
for copy in conda/lib*; do grep -qF "calling init: $work/$copy" loaded || { echo "$copy is hidden" && exit 1; }; done

# ---- No C++ library is loaded, even indirectly, and nothing of C++ is imported or exported ----
for file in "$library" "$build/lib/libtutti.so"; do
  gives 1 '' '' grep -E 'lib(stdc\+\+|gcc_s|fmt|hwy)' <<<"$(ldd "$file")"
  gives 1 '' '' grep -E ' [^w] (_Z|_Unwind|__gxx)' <<<"$(nm --dynamic "$file")"
done
# So a module that is opened after init still gets the newer runtime that lies beside it. Binding the rank to
# one core makes init start hwloc, with whatever plugins are installed.
shared later/init.so '#include <sched.h>
int ncclCommInitAll(void**, int, const int*);
int init(void) {
  cpu_set_t cores = {0};
  void* comm;
  CPU_SET(sched_getcpu(), &cores);
  return sched_setaffinity(0, sizeof cores, &cores) || ncclCommInitAll(&comm, 1, 0);
}' -D_GNU_SOURCE
for name in libstdc++.so.6 libgcc_s.so.1; do
  shared "later/$name" 'int only_in_newer(void) { return 5; }' -nostdlib
  shared later/module.so 'int only_in_newer(void); int use(void) { return only_in_newer(); }' \
    -nostdlib "later/$name" '-Wl,-rpath,$ORIGIN'
  gives 0 '0;5;' '' "$tutti" exec -- ./caller later/init.so init later/module.so use
done

# ---- NVIDIA's library is replaced, whatever path it is opened by ----
theirs='int ncclGroupStart(void) { return 77; }'
for file in wheel/libnccl.so.2 wheel/libnccl.so wheel/libnccl.so.2.18.1 wheel/libnccl-1a2b3c4d.so.2; do
  shared "$file" "$theirs"
  gives 0 '77;' '' ./caller "$file" ncclGroupStart
  gives 0 '0;0;' '' "$tutti" exec -- ./caller "$work/$file" ncclGroupStart libnccl.so.2 ncclGroupEnd
done
gives 0 '0;' '' env "LD_PRELOAD=$library" ./caller wheel/libnccl.so.2 ncclGroupStart
for file in wheel/libnccl-net.so libnccl.so.d/other.so; do
  shared "$file" "$theirs"
  gives 0 '77;' '' "$tutti" exec -- ./caller "$file" ncclGroupStart
done

# ---- Any other dlopen still searches from the library that calls it ----
shared plugins/private/libinner.so 'int inner(void) { return 3; }'
shared plugins/outer.so '#include <dlfcn.h>
int by_runpath(void) { return dlopen("libinner.so", RTLD_NOW) != 0; }
int by_origin(void) { return dlopen("$ORIGIN/private/libinner.so", RTLD_NOW) != 0; }
int itself(void) { return dlopen(0, RTLD_NOW) != 0; }' -ldl '-Wl,-rpath,$ORIGIN/private'
for how in by_runpath by_origin itself; do gives 0 '1;' '' "$tutti" exec -- ./caller plugins/outer.so $how; done
gives 1 '' 'absent.so: cannot open' "$tutti" exec -- ./caller absent.so none

# ---- A process has one Tutti: a group that one library starts, the other ends ----
mkdir copy
cp "$build/lib/libtutti.so.0" copy
gives 0 '0;0;' '' "$tutti" exec -- ./caller libnccl.so.2 ncclGroupStart "$build/lib/libtutti.so" tuttiGroupEnd
gives 0 '0;0;' '' "$tutti" exec -- ./caller copy/libtutti.so.0 tuttiGroupStart libnccl.so.2 ncclGroupEnd

# ---- Without libtutti.so, calls fail and say why ----
mkdir -p alone/tutti
cp "$library" alone/tutti
gives 0 '2;' 'cannot load Tutti' env NCCL_DEBUG=WARN ./caller alone/tutti/libnccl.so.2 ncclGroupStart

# ---- A program that the preload cannot reach is refused ----
echo 'int ncclCommInitRank(void) { return 0; } int main(void) { return ncclCommInitRank(); }' >static_nccl.c
cc static_nccl.c -o static_nccl
gives 1 '' './static_nccl has NCCL linked statically' "$tutti" exec -- ./static_nccl
gives 1 '' 'has NCCL linked statically' env "PATH=/absent:$work" "$tutti" exec -- static_nccl
cc -s -x c - -o stripped <<<'const char* format = "[%d] NCCL INFO %s"; int main(void) { return 0; }'
gives 1 '' 'has NCCL linked statically' "$tutti" exec -- ./stripped
cc -x c - -x none "$library" -o profiled <<<'int pncclGroupStart(void);
int ncclCommInitRank(void) { return pncclGroupStart(); } int main(void) { return ncclCommInitRank(); }'
gives 0 '' 'using' "$tutti" exec -- ./profiled
cc -static -x c - -o launcher <<<'int main(void) { return 4; }'
gives 4 '' 'but not in ./launcher' "$tutti" exec -- ./launcher
head -c 200 caller >truncated && chmod +x truncated
[[ $("$tutti" exec -- ./truncated 2>&1) == 'tutti: using'* ]]
if ((EUID == 0)); then
  chown 65534 caller && chmod u+s caller
  gives 1 '' 'runs as another user' "$tutti" exec -- ./caller
fi
