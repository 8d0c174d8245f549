#!/usr/bin/env bash
# Under `tutti exec`, prints the path of the libtutti.so that a program's first NCCL call loads.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cc -x c - -o "$work/program" <<'END'
#include <stdio.h>
int ncclGroupStart(void) __attribute__((weak));
int main(void) {
  if (ncclGroupStart() != 0) return 1;
  FILE* maps = fopen("/proc/self/maps", "r");
  for (int letter; (letter = getc(maps)) != EOF;) putchar(letter);
}
END
"$work/program" | grep -o '/.*libtutti.*' | sort -u
