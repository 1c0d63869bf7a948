#!/usr/bin/env bash
# usage: tools/fuzz.sh [--seconds N] [--build-only] [FUZZER...]
#
# Builds the fuzzers with clang, and runs the named ones, or all, one after another. Each first
# replays its seeds and the inputs in tests/fuzz/found, which once showed a fault.
#   --seconds N    for each fuzzer; 600 by default
#   --build-only   run none
#
# A corpus grows in build/fuzz/corpus from run to run. An input that fails is left in
# build/fuzz/failed, and build/fuzz/bin/offramp-fuzz FILE replays it.
set -euo pipefail
source "$(dirname "$0")/common.sh"

seconds=600
build_only=false
fuzzers=()
while (($#)); do
  case $1 in
    --seconds)
      seconds=${2:-}
      [[ $seconds =~ ^[1-9][0-9]*$ ]] || die "--seconds needs a whole number above 0"
      shift
      ;;
    --build-only) build_only=true ;;
    -h | --help) usage && exit ;;
    -*) die "'$1' is not an option; see --help" ;;
    *) fuzzers+=("$1") ;;
  esac
  shift
done

install_packages demo bench test
install_clang

say "Building the fuzzers"
folder=$root/build/fuzz
CXX=clang++$clang_version configure --preset fuzz
build "$folder" offramp-fuzz
$build_only && exit

mapfile -t known < <("$folder/bin/offramp-fuzz" --groups)
((${#fuzzers[@]})) || fuzzers=("${known[@]}")
for fuzzer in "${fuzzers[@]}"; do
  [[ " ${known[*]} " == *" $fuzzer "* ]] || die "'$fuzzer' is not one of: ${known[*]}"
done

names=allow_addr2line=1:external_symbolizer_path=$(command -v addr2line)
export ASAN_OPTIONS=$names:handle_abort=1 UBSAN_OPTIONS=$names:print_stacktrace=1
TIMEFORMAT='%0R s, of which %0U s in user mode and %0S s in the kernel'
cd "$folder"
failed=()
for fuzzer in "${fuzzers[@]}"; do
  say "$fuzzer"
  corpus=corpus/$fuzzer
  mkdir -p "$corpus" failed
  bin/offramp-fuzz --seed "$fuzzer" "$corpus"
  [[ -d $root/tests/fuzz/found/$fuzzer ]] && cp "$root/tests/fuzz/found/$fuzzer"/* "$corpus"
  if time bin/offramp-fuzz "$corpus" "-max_total_time=$seconds" -max_len=16384 -len_control=0 \
    -entropic_scale_per_exec_time=1 -timeout=120 -print_funcs=0 "-artifact_prefix=failed/$fuzzer-" 2>"$fuzzer.log"; then
    grep -E '^#[0-9]+\s+DONE' "$fuzzer.log"
  else
    grep -vE '^#[0-9]+\s+(NEW|REDUCE|pulse)' "$fuzzer.log" | tail -n 80
    failed+=("$fuzzer")
  fi
done
((${#failed[@]} == 0)) || die "findings from ${failed[*]}"
