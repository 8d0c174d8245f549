# shellcheck shell=bash
# Functions that install what a build needs. All their messages go to stderr.

say() { echo "tutti: $*" >&2; }

# If any argument asks for help, prints the comment at the top of the running script, and ends it.
answer_help() {
  [[ " $* " != *' -h '* && " $* " != *' --help '* ]] || exec sed -n '1d; /^#/!q; s/^# \?//p' "$0"
}

# Installs the Debian or Ubuntu packages that are missing. PACKAGE:COMMAND is also satisfied by that command.
install_packages() {
  local entry missing=() as_root=()
  for entry in "$@"; do
    if [[ $entry == *:* ]] && command -v "${entry#*:}" >/dev/null; then continue; fi
    [[ $(dpkg-query -W -f '${db:Status-Status}' "${entry%:*}" 2>/dev/null) == installed* ]] || missing+=("${entry%:*}")
  done
  ((${#missing[@]})) || return 0
  if ! command -v apt-get >/dev/null; then
    say "this is not Debian or Ubuntu, so nothing is installed. The build needs the equivalents of: ${missing[*]}"
    return 0
  fi
  if ((EUID == 0)) || command -v sudo >/dev/null; then
    say "installing missing packages: ${missing[*]}"
    ((EUID == 0)) || as_root=(sudo)
    # One unreachable source fails the update, though the others may have all that is needed.
    "${as_root[@]}" sh -c 'apt-get update -qq; DEBIAN_FRONTEND=noninteractive apt-get install "$@"' sh \
      -y -qq --no-install-recommends -o DPkg::Lock::Timeout=300 "${missing[@]}" >&2 && return 0
  fi
  say "packages are missing, and could not be installed. Have root run this, then try again:"
  echo "  apt-get update && apt-get install ${missing[*]}" >&2
  return 1
}

# The newest CUDA that the NVIDIA driver runs, such as 13.0. Fails if there is no GPU.
driver_cuda_version() {
  local pattern='CUDA[A-Za-z ]*Version *: *([0-9]+\.[0-9]+)'
  [[ $(nvidia-smi 2>/dev/null) =~ $pattern ]] && echo "${BASH_REMATCH[1]}"
}

# Whether nvcc $1 is 12.8 or newer, and a driver for CUDA $2 (if given) runs its programs.
nvcc_suits() {
  local pattern='release ([0-9]+)\.([0-9]+)' driver=${2:-}
  [[ $("$1" --version 2>/dev/null) =~ $pattern ]] || return 1
  local major=${BASH_REMATCH[1]} minor=${BASH_REMATCH[2]}
  ((major * 100 + minor >= 1208)) && [[ -z $driver || $major -le ${driver%.*} ]]
}

# Prints the path of an installed nvcc that suits a driver for CUDA $1.
installed_nvcc() {
  local nvcc
  for nvcc in "${CUDACXX:-}" "${CUDAToolkit_ROOT:-}/bin/nvcc" "$(command -v nvcc)" "${CUDA_HOME:-}/bin/nvcc" \
    /usr/local/cuda/bin/nvcc /usr/local/cuda-*/bin/nvcc; do
    if nvcc_suits "$nvcc" "$1"; then
      realpath "$(command -v "$nvcc")"
      return 0
    fi
  done
  return 1
}

# Prints the path of nvcc from NVIDIA's wheels, no newer than CUDA $1. Downloads them the first time.
wheel_nvcc() {
  local major=${1%.*} minor=${1#*.}
  local folder=${XDG_CACHE_HOME:-$HOME/.cache}/tutti/cuda-$1
  if ((major < 13)); then
    say "the driver runs CUDA $1, and NVIDIA's wheels have nvcc only from 13.0 (driver 580)."
    return 1
  fi
  if [[ ! -d $folder ]]; then
    python3 -m pip --version >/dev/null 2>&1 || install_packages python3-pip ca-certificates || return 1
    say "found no suitable CUDA Toolkit; installing NVIDIA's compiler wheels (about 300 MB) into $folder"
    rm -rf "$folder.partial"
    python3 -m pip install --quiet --disable-pip-version-check --only-binary :all: --target "$folder.partial" \
      "cuda-toolkit[nvcc,nvvm,crt,cudart,cccl]>=13,<$major.$((minor + 1))" >&2 || return 1
    # Wheels hold no symbolic links, and nvcc and CMake look for these two.
    (cd "$folder.partial"/nvidia/cu[0-9]* && ln -sfn lib lib64 && cd lib && ln -sf libcudart.so.[0-9]* libcudart.so) &&
      mv -T "$folder.partial" "$folder" || return 1
  fi
  realpath -e "$folder"/nvidia/cu[0-9]*/bin/nvcc
}

# Prints the path of an nvdisasm that is installed, by a CUDA Toolkit or by wheel_nvdisasm.
installed_nvdisasm() {
  command -v nvdisasm || compgen -G "${XDG_CACHE_HOME:-$HOME/.cache}/tutti/nvdisasm/nvidia/cu[0-9]*/bin/nvdisasm"
}

# Downloads NVIDIA's wheel of nvdisasm, and prints the program's path.
wheel_nvdisasm() {
  local folder=${XDG_CACHE_HOME:-$HOME/.cache}/tutti/nvdisasm
  python3 -m pip --version >/dev/null 2>&1 || install_packages python3-pip ca-certificates || return 1
  say "installing NVIDIA's wheel of nvdisasm into $folder"
  rm -rf "$folder" "$folder.partial"
  python3 -m pip install --quiet --disable-pip-version-check --only-binary :all: --target "$folder.partial" \
    'nvidia-cuda-nvdisasm>=13,<14' >&2 && mv -T "$folder.partial" "$folder" && installed_nvdisasm
}

# Prints the path of a virtual environment with PyPI's newest PyTorch. Makes it the first time.
torch_environment() {
  local folder=${XDG_CACHE_HOME:-$HOME/.cache}/tutti/torch
  local install=("$folder/bin/pip" install --quiet --disable-pip-version-check --no-cache-dir --no-compile
    --no-warn-conflicts --only-binary :all:)
  if [[ ! -e $folder/complete ]]; then
    python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv ca-certificates || return 1
    say "installing PyTorch (about 4 GB) into $folder"
    python3 -m venv --clear "$folder" && "${install[@]}" --no-deps torch >&2 || return 1
    # It links most of NVIDIA's libraries, but loads these three only when they are used.
    grep -hPo '^Requires-Dist: \K(?!triton|nvidia-cusolver|cuda-bindings).*' "$folder"/lib/*/*/torch-*/METADATA |
      "${install[@]}" -r /dev/stdin >&2 || return 1
    "$folder/bin/python" -W ignore -c 'import torch.distributed.run' && touch "$folder/complete" || return 1
  fi
  echo "$folder"
}
