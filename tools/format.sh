#!/usr/bin/env bash
# Formats all C, C++ and Python in place.
set -euo pipefail
source "$(dirname "$0")/common.sh"
(($# == 0)) || die "takes no arguments"

install_packages lint
install_python ruff

with_sources '*.[ch]' '*.[ch]pp' -- clang-format -i
with_sources '*.py' '*.pyi' -- "$venv/bin/ruff" check --quiet --select I --fix
with_sources '*.py' '*.pyi' -- "$venv/bin/ruff" format --quiet
