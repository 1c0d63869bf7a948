# shellcheck shell=bash
# What the scripts share: installing what is missing, configuring, and listing the sources.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/build/venv

say() { printf '\n== %s\n' "$*" >&2; }

die() {
  printf '%s: %s\n' "${0##*/}" "$*" >&2
  exit 1
}

# Prints the comment that opens the calling script.
usage() { sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"; }

# install_packages LIST...: installs what tools/packages/LIST.txt names and this machine lacks.
install_packages() {
  local list wanted=()
  for list in "$@"; do
    mapfile -t -O "${#wanted[@]}" wanted < <(grep -v '^#' "$root/tools/packages/$list.txt")
  done
  install_missing "${wanted[@]}"
}

# install_missing PACKAGE...
install_missing() {
  local package wanted=("$@") missing=() as_root=()
  if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
    say "This is not Debian or Ubuntu, so nothing is installed. These packages, or their like, are needed:"
    echo "${wanted[*]}" | fold -s -w 100 >&2
    return
  fi

  for package in "${wanted[@]}"; do
    if [[ $(dpkg-query -W -f '${db:Status-Status} ' "$package" 2>/dev/null) != installed* ]]; then
      missing+=("$package")
    fi
  done
  ((${#missing[@]})) || return 0

  if ((EUID != 0)); then
    command -v sudo >/dev/null || die "ask an administrator to run: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  say "Installing ${missing[*]}"
  # One source that cannot be reached fails the update, though the others may have all we need.
  "${as_root[@]}" apt-get update -qq >&2 || true
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y \
    -o DPkg::Lock::Timeout=300 --no-install-recommends "${missing[@]}" >&2
}

# install_clang: the one that tools/lint.sh's clang-tidy brings, if there is one. Sets clang_version.
install_clang() {
  clang_version=-22
  apt-cache show clang-22 >/dev/null 2>&1 || command -v clang-22 >/dev/null || clang_version=
  install_missing "clang$clang_version" "libclang-rt$clang_version-dev"
}

# unpack_servers: puts the files of what tools/packages/servers.txt names in build/servers. To install
# them would start their services, now and at every boot.
unpack_servers() {
  local package folder=$root/build/servers
  while read -r package; do
    [[ -x $folder/usr/bin/$package ]] || command -v "$package" >/dev/null && continue
    if ! command -v apt-get >/dev/null; then
      say "$package is needed on the PATH"
      continue
    fi
    say "Unpacking $package in $folder"
    mkdir -p "$folder"
    (cd "$folder" && apt-get download -qq "$package" && dpkg-deb -x "$package"_*.deb . &&
      rm "$package"_*.deb) >&2 </dev/null
  done < <(grep -v '^#' "$root/tools/packages/servers.txt")
}

# install_python all | PACKAGE...: puts packages of tests/requirements.txt in $venv.
install_python() {
  local requirements=$root/tests/requirements.txt python=python3
  # The distribution's Python is the one that python3-venv and python3-dev serve.
  [[ -x /usr/bin/python3 && -e /etc/debian_version ]] && python=/usr/bin/python3
  [[ -x $venv/bin/pip ]] || "$python" -m venv "$venv"

  cmp -s "$requirements" "$venv/installed.txt" && return
  say "Installing Python packages in $venv"
  local pip=("$venv/bin/python" -m pip install --quiet --disable-pip-version-check)
  if [[ $1 != all ]]; then
    "${pip[@]}" --constraint "$requirements" "$@" >&2
  else
    "${pip[@]}" --requirement "$requirements" >&2
    cp "$requirements" "$venv/installed.txt"
  fi
}

# configure CMAKE_ARGUMENT...: where several MPIs are installed, takes Open MPI, which LAMMPS links.
configure() {
  local mpi=()
  command -v mpicc.openmpi >/dev/null && mpi=(-DMPI_EXECUTABLE_SUFFIX=.openmpi)
  cmake -S "$root" --log-level=WARNING "${mpi[@]}" "$@" >&2
}

# build DIRECTORY [TARGET...]
build() {
  local directory=$1
  shift
  cmake --build "$directory" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" \
    ${1:+--target "$@"} >&2
}

# with_sources PATTERN... -- COMMAND...: runs the command, from the root, on the project's files
# that match, committed or not.
with_sources() {
  local patterns=() files=() file
  while [[ $1 != -- ]]; do
    patterns+=("$1")
    shift
  done
  shift
  while IFS= read -r -d '' file; do
    [[ -e $root/$file ]] && files+=("$file")
  done < <(git -C "$root" ls-files -z --cached --others --exclude-standard -- "${patterns[@]}")
  ((${#files[@]})) || die "git lists no ${patterns[*]} in $root"
  (cd "$root" && "$@" "${files[@]}")
}
