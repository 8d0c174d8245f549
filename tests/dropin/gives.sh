# shellcheck shell=bash
# The caller sets $work to a scratch folder.

# gives STATUS STDOUT STDERR-PART COMMAND...
gives() {
  local status=0 out
  out=$("${@:4}" 2>"${work:?}/err") || status=$?
  [[ $status == "$1" && $out == "$2" && $(<"$work/err") == *"$3"* ]] && return
  printf '%s\n' "Ran: ${*:4}" "Expected status $1, stdout \"$2\" and \"$3\" on stderr." \
    "Got status $status, stdout \"$out\" and:" "$(<"$work/err")"
  exit 1
}
