#!/usr/bin/env bash
# usage: tools/demo.sh
#
# Installs what is missing, builds offramp, and runs the example solver three ways: with no output,
# with plain HDF5, and with offramp. It writes 600 MB at a time, under build/demo/. Last, the daemon
# draws pictures of a run that stores nothing.
set -euo pipefail
source "$(dirname "$0")/common.sh"
[[ ${1:-} == -h || ${1:-} == --help ]] && usage && exit
(($# == 0)) || die "takes no arguments"

tree=$root/build/demo
install_packages demo
say "Building in $tree"
configure -B "$tree" -G Ninja -DCMAKE_BUILD_TYPE=Release -DBUILD_TESTING=OFF
build "$tree" offrampd offramp_command heat

# Every run has the same ranks, and leaves one core for the daemon.
cores=$(lscpu --parse=CORE,SOCKET | grep -v '^#' | sort -u | wc -l)
cores=$((cores < $(nproc) ? cores : $(nproc)))
ranks=$((cores > 4 ? 4 : cores > 1 ? cores - 1 : 1))
((cores > 1)) || say "With one core the daemon has none of its own, so expect little gain."
mpirun=$(command -v mpirun.openmpi || command -v mpirun) || die "mpirun was not found"
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
# The ranks share this machine, so Open MPI need not look for a network.
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=^tcp,openib,ofi,uct OMPI_MCA_oob_tcp_if_include=lo
export LC_ALL=C

# More ranks take more time steps, so that two files lie about as far apart on any machine.
size=128
saves=12
every=$((10 * ranks))
solver=("$mpirun" -n "$ranks" "$tree/bin/heat" --size "$size" --every "$every"
  --steps $((every * (saves - 1))))

mkdir -p "$tree/run"
cd "$tree/run"
say "A 3-D solver on $ranks rank(s) saves $saves steps of $((3 * 8 * size ** 3 / 10 ** 6)) MB." \
  "The clock runs until all are synced to disk."

# Disks are noisy, so each way runs three times, in turns, and its median run counts.
rm -f ./*.times
for round in 1 2 3; do
  for output in none hdf5 offramp; do
    rm -rf heat-output heat-hdf5-output
    sync --file-system .
    "${solver[@]}" --output "$output" </dev/null >solver.log
    awk '/^total time/ { total = $3 } /^time in output/ { print total, $4 }' solver.log \
      >>"$output.times"
    printf 'round %d, --output %-8s %s\n' "$round" "$output" "$(grep '^total time' solver.log)"
  done
done

say "The files"
"$tree/bin/offramp" verify heat-output
echo "$PWD/heat-output has one HDF5 file for each step, for h5py, xarray or ParaView:"
du -h --apparent-size heat-output/*.h5 | sed -n '1,2p;3s/.*/.../p;$p'

say "The time, in seconds: the median run of three"
for output in none hdf5 offramp; do sort -n "$output.times" | sed -n 2p; done | awk '
  { total[NR] = $1; held[NR] = $2 }
  END {
    split("no output,plain HDF5,offramp", name, ",")
    printf "%-12s %8s %12s\n", "", "total", "in output"
    for (i = 1; i <= 3; i++) printf "%-12s %8.2f %12.2f\n", name[i], total[i], held[i]
    saved = total[2] - total[3]
    if (saved > 0)
      printf "\nofframp saved %.2f s, %.0f%% of the run.\n", saved, 100 * saved / total[2]
    else
      printf "\nofframp saved nothing here: it took %.2f s longer. Is a core free?\n", -saved
  }'

say "Pictures of a running solver, with no field stored"
rm -rf heat-pictures
"$mpirun" -n "$ranks" "$tree/bin/heat" --size 96 --steps 300 --every 30 \
  --config "$root/examples/heat/pictures.toml" </dev/null >solver.log
"$tree/bin/offramp" report heat-pictures -o report.html >/dev/null
echo "$PWD/report.html has the latest pictures, and the curves of the temperature. One picture:"
pictures=("$PWD"/heat-pictures/pictures/flame-*.png)
[[ -e ${pictures[-1]} ]] || die "the run has left no picture; \`offramp logs\` may say why"
echo "${pictures[-1]}"
