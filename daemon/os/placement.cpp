#include "daemon/os/placement.hpp"

#include <fmt/format.h>
#include <hwloc.h>
#include <sys/resource.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "daemon/os/error.hpp"

namespace offramp::os {
namespace {

// A tenth of a core beside a rank that spins. At 19 the daemon would all but starve.
constexpr int low_priority = 10;

class CpuSet {
 public:
  CpuSet() = default;
  explicit CpuSet(const std::string& list) {
    if (hwloc_bitmap_list_sscanf(get(), list.c_str()) != 0) hwloc_bitmap_zero(get());
  }
  hwloc_bitmap_t get() const { return bits_.get(); }

 private:
  std::unique_ptr<hwloc_bitmap_s, void (*)(hwloc_bitmap_t)> bits_{hwloc_bitmap_alloc(),
                                                                  hwloc_bitmap_free};
};

std::string list_of(hwloc_const_bitmap_t set) {
  std::string list(hwloc_bitmap_list_snprintf(nullptr, 0, set), '\0');
  hwloc_bitmap_list_snprintf(list.data(), list.size() + 1, set);
  return list;
}

hwloc_topology_t create_topology() {
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) throw os_error("start hwloc", errno, Status::daemon);
  return topology;
}

}  // namespace

Topology::Topology(const std::string& synthetic)
    : topology_(create_topology(), hwloc_topology_destroy) {
  hwloc_topology_set_cache_types_filter(topology_.get(), HWLOC_TYPE_FILTER_KEEP_NONE);
  // That backend binds the thread to each CPU in turn, the ranks' too.
  hwloc_topology_set_components(topology_.get(), HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
  if ((!synthetic.empty() &&
       hwloc_topology_set_synthetic(topology_.get(), synthetic.c_str()) != 0) ||
      hwloc_topology_load(topology_.get()) != 0) {
    throw os_error("learn this machine's cores", errno, Status::daemon);
  }
}

void Topology::check(const std::string& cpus) const {
  const CpuSet wanted(cpus);
  const hwloc_const_cpuset_t allowed = hwloc_topology_get_allowed_cpuset(topology_.get());
  if (cpus.empty() || (hwloc_bitmap_iszero(wanted.get()) == 0 &&
                       hwloc_bitmap_isincluded(wanted.get(), allowed) != 0)) {
    return;
  }
  throw Error(Status::config,
              fmt::format("cpus = \"{}\" lies outside this job's cpuset, which is {}. Name CPUs "
                          "from that, or leave `cpus` out",
                          cpus, list_of(allowed)));
}

Placement Topology::choose(int cores, const std::string& cpus,
                           const std::vector<std::string>& ranks) const {
  const hwloc_const_cpuset_t allowed = hwloc_topology_get_allowed_cpuset(topology_.get());
  if (cores == 0) {
    return {cpus.empty() ? list_of(allowed) : cpus, false, true,
            "output is synchronous: sharing the ranks' cores"};
  }
  if (!cpus.empty()) return {cpus, false, true, fmt::format("pinned to CPU {}, as asked", cpus)};

  // A rank that may run anywhere is bound to no core, but needs one.
  const CpuSet taken;
  int unbound = 0;
  for (const std::string& rank : ranks) {
    const CpuSet binding(rank);
    if (hwloc_bitmap_isincluded(allowed, binding.get()) != 0) {
      ++unbound;
    } else {
      hwloc_bitmap_or(taken.get(), taken.get(), binding.get());
    }
  }
  std::vector<hwloc_const_cpuset_t> free_cores;
  const int depth = hwloc_get_type_or_below_depth(topology_.get(), HWLOC_OBJ_CORE);
  for (hwloc_obj_t core = nullptr;
       (core = hwloc_get_next_obj_by_depth(topology_.get(), depth, core)) != nullptr;) {
    if (hwloc_bitmap_intersects(core->cpuset, taken.get()) == 0) free_cores.push_back(core->cpuset);
  }
  const int found = std::min(cores, static_cast<int>(free_cores.size()) - unbound);
  if (found <= 0) {
    return {list_of(allowed), true, false,
            "no core is free of ranks: running at low priority beside them. For the shortest "
            "waits, start one rank fewer on each node"};
  }
  // From the end, since launchers and the system fill cores from the start.
  const CpuSet chosen;
  for (auto core = free_cores.rbegin(); core != free_cores.rbegin() + found; ++core) {
    hwloc_bitmap_or(chosen.get(), chosen.get(), *core);
  }
  Placement placement{list_of(chosen.get()), false, found == cores};
  placement.sentence = fmt::format("pinned to CPU {}", placement.cpus);
  if (found < cores) {
    placement.sentence += fmt::format(": only {} of the {} cores asked for are free", found, cores);
  }
  return placement;
}

void Topology::give_roles(Placement& placement, int analysis_cores) const {
  if (analysis_cores == 0) return;
  const CpuSet writing(placement.cpus);
  const CpuSet analysing;
  const int depth = hwloc_get_type_or_below_depth(topology_.get(), HWLOC_OBJ_CORE);
  for (std::uint32_t i = core_count(); i-- > 0 && analysis_cores > 0;) {
    const hwloc_const_cpuset_t core = hwloc_get_obj_by_depth(topology_.get(), depth, i)->cpuset;
    if (hwloc_bitmap_intersects(core, writing.get()) == 0) continue;
    hwloc_bitmap_or(analysing.get(), analysing.get(), core);
    --analysis_cores;
  }
  hwloc_bitmap_and(analysing.get(), analysing.get(), writing.get());
  hwloc_bitmap_andnot(writing.get(), writing.get(), analysing.get());
  if (placement.is_low_priority || hwloc_bitmap_iszero(writing.get()) != 0) {
    placement.is_as_asked = false;
    placement.sentence += "; there are too few cores for roles";
    return;
  }
  placement.write_cpus = list_of(writing.get());
  placement.analysis_cpus = list_of(analysing.get());
  placement.sentence += fmt::format("; CPU {} writes, and CPU {} runs operators",
                                    placement.write_cpus, placement.analysis_cpus);
}

bool Topology::intrudes(const std::string& binding, const std::string& cpus,
                        bool counts_unbound) const {
  const CpuSet bound(binding);
  const hwloc_const_cpuset_t allowed = hwloc_topology_get_allowed_cpuset(topology_.get());
  return hwloc_bitmap_intersects(bound.get(), CpuSet(cpus).get()) != 0 &&
         (counts_unbound || hwloc_bitmap_isincluded(allowed, bound.get()) == 0);
}

std::uint32_t Topology::core_count() const {
  return hwloc_get_nbobjs_by_depth(topology_.get(),
                                   hwloc_get_type_or_below_depth(topology_.get(), HWLOC_OBJ_CORE));
}

void Topology::bind_thread(const std::string& cpus) const {
  hwloc_set_cpubind(topology_.get(), CpuSet(cpus).get(), HWLOC_CPUBIND_THREAD);
}

std::string Topology::binding_of(pid_t pid) const {
  const CpuSet binding;
  const int result = hwloc_get_proc_cpubind(topology_.get(), pid, binding.get(), 0);
  return result == 0 ? list_of(binding.get()) : "";
}

void Topology::apply(const Placement& placement) const {
  const CpuSet cpus(placement.write_cpus.empty() ? placement.cpus : placement.write_cpus);
  if (hwloc_set_cpubind(topology_.get(), cpus.get(), HWLOC_CPUBIND_PROCESS) != 0) {
    throw os_error("bind the daemon to CPU " + placement.cpus, errno, Status::daemon);
  }
  if (!placement.is_low_priority) return;
  // Linux keeps a priority for each thread, and may weigh each session as a whole.
  std::error_code ignored;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task", ignored)) {
    setpriority(PRIO_PROCESS, static_cast<id_t>(std::stoul(task.path().filename())), low_priority);
  }
  // The keeper leads the session, if it is the daemon's own.
  if (getsid(0) == getppid()) std::ofstream("/proc/self/autogroup") << low_priority;
}

}  // namespace offramp::os
