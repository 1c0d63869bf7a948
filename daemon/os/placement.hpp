// Which cores the daemon runs on, and where its own memory lies. Sets of CPUs are lists in the
// kernel's form: "0-3,8".
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

struct hwloc_topology;

namespace offramp::os {

struct Placement {
  std::string cpus;
  bool is_low_priority = false;
  bool is_as_asked = true;
  std::string sentence;  // for the log
  // The two parts of cpus, if the cores have roles.
  std::string write_cpus;
  std::string analysis_cpus;
  std::string numa_nodes = {};  // of its dedicated cores, and so of its own memory
};

// Each number is hwloc's logical index. Cores that lack such a part count as sharing one.
struct CoreSite {
  std::uint32_t core = 0;
  std::uint32_t cache = 0;  // of the third level
  std::uint32_t numa = 0;
  std::uint32_t package = 0;
  std::string cpus;
};

// A list of CPUs as a mask: "0x10f" for "0-3,8".
std::string mask_of(const std::string& cpus);

// The cores that this process's cpuset allows, whatever its own binding.
class Topology {
 public:
  // This machine's, or one in hwloc's synthetic form or its XML. Throws Error.
  explicit Topology(const std::string& description = "");

  // Throws Error, naming the CPUs, unless they are all allowed.
  void check(const std::string& cpus) const;

  // `cores` whole cores that no rank is bound to, unless `cpus` names them. They are in the NUMA
  // domains that hold the ranks' blocks, spread as the ranks are. With none to spare it is all
  // cores at low priority, and with cores = 0 all, or `cpus`, at normal priority.
  Placement choose(int cores, const std::string& cpus, const std::vector<std::string>& ranks) const;

  // Sets the last so many of its cores aside for operators, if some are left to write.
  void give_roles(Placement& placement, int analysis_cores) const;

  // Whether a rank's binding has any of these CPUs. One that may run anywhere counts if asked.
  bool intrudes(const std::string& binding, const std::string& cpus, bool counts_unbound) const;

  std::uint32_t core_count() const;
  std::vector<CoreSite> sites() const;

  // Empty if the process is gone.
  std::string binding_of(pid_t pid) const;

  // Binds every thread, and so all that are started later. On dedicated cores, this thread and
  // those take memory where they run, whatever a rank that started the daemon had. Throws Error.
  void apply(const Placement& placement) const;
  // Any thread. It stays where it is if it cannot move.
  void bind_thread(const std::string& cpus) const;

 private:
  std::string numa_nodes_of(const std::string& cpus) const;

  std::unique_ptr<hwloc_topology, void (*)(hwloc_topology*)> topology_;
};

}  // namespace offramp::os
