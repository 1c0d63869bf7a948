// Which cores the daemon runs on. Sets of CPUs are lists in the kernel's form: "0-3,8".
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
};

// The cores that this process's cpuset allows, whatever its own binding.
class Topology {
 public:
  // This machine's, or one in hwloc's synthetic form. Throws Error.
  explicit Topology(const std::string& synthetic = "");

  // Throws Error, naming the CPUs, unless they are all allowed.
  void check(const std::string& cpus) const;

  // `cores` whole cores that no rank is bound to, unless `cpus` names them. With none to spare it
  // is all cores at low priority, and with cores = 0 all, or `cpus`, at normal priority.
  Placement choose(int cores, const std::string& cpus, const std::vector<std::string>& ranks) const;

  // Sets the last so many of its cores aside for operators, if some are left to write.
  void give_roles(Placement& placement, int analysis_cores) const;

  // Whether a rank's binding has any of these CPUs. One that may run anywhere counts if asked.
  bool intrudes(const std::string& binding, const std::string& cpus, bool counts_unbound) const;

  std::uint32_t core_count() const;

  // Empty if the process is gone.
  std::string binding_of(pid_t pid) const;

  // Binds every thread, and so all that are started later. Throws Error.
  void apply(const Placement& placement) const;
  // Any thread. It stays where it is if it cannot move.
  void bind_thread(const std::string& cpus) const;

 private:
  std::unique_ptr<hwloc_topology, void (*)(hwloc_topology*)> topology_;
};

}  // namespace offramp::os
