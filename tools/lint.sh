#!/usr/bin/env bash
# usage: tools/lint.sh [clang-format | ruff | shellcheck | mypy | clang-tidy]...
#
# Runs the named linters, or all. Each runs even if an earlier one has findings.
set -euo pipefail
source "$(dirname "$0")/common.sh"

all=(clang-format ruff shellcheck mypy clang-tidy)
for linter in "$@"; do
  [[ $linter == -h || $linter == --help ]] && usage && exit
  [[ " ${all[*]} " == *" $linter "* ]] || die "'$linter' is not one of: ${all[*]}"
done
(($#)) || set -- "${all[@]}"

# clang-tidy needs every library's headers, and mypy every package's types.
install_packages demo bench test lint
install_python all
cd "$root"

# From version 22 it passes over the libraries' headers, which makes it two to three times as fast.
tidy=clang-tidy-22
apt-cache show "$tidy" >/dev/null 2>&1 || command -v "$tidy" >/dev/null || tidy=clang-tidy
install_missing "$tidy"
export tidy

# Prints nothing for a clean file, and a file's findings in one piece.
tidy_file() {
  local findings
  findings=$("$tidy" -p build/release --quiet "$1" 2>&1) || {
    echo "$findings"
    return 1
  }
}
export -f tidy_file

# Of the named files, checks those that the build compiles: the others have no flags to go by.
tidy_files() {
  local file
  for file in "$@"; do
    if grep -qF "/$file\"" build/release/compile_commands.json; then printf '%s\0' "$file"; fi
  done | xargs -0 -n 1 -P "$(nproc)" bash -c 'tidy_file "$@"' tidy_file
}

lint() {
  case $1 in
    clang-format) with_sources '*.[ch]' '*.[ch]pp' -- clang-format --dry-run --Werror ;;
    ruff)
      with_sources '*.py' '*.pyi' -- "$venv/bin/ruff" check &&
        with_sources '*.py' '*.pyi' -- "$venv/bin/ruff" format --check
      ;;
    shellcheck)
      with_sources '*.sh' .ci/run -- shellcheck --external-sources --source-path=SCRIPTDIR
      ;;
    mypy) "$venv/bin/mypy" && "$venv/bin/mypy" tools/bench/offramp_bench ;;
    clang-tidy)
      # The build generates headers that the sources include.
      configure --preset release && build build/release &&
        with_sources '*.c' '*.cpp' -- tidy_files
      ;;
  esac
}

failed=()
for linter in "$@"; do
  say "$linter"
  began_s=$SECONDS
  lint "$linter" || failed+=("$linter")
  echo "$linter took $((SECONDS - began_s)) s"
done
((${#failed[@]} == 0)) || die "findings from ${failed[*]}; tools/format.sh mends the formatting"
