// What a job's daemons leave in its folder. These run as root, with one thread, and have the work
// done by children that become the user and have a deadline. They print for slurmd's log.
#pragma once

#include "deploy/slurm/job_folder.hpp"

namespace offramp::slurm {

// Tells of a death or a loss. The job's output is closed by now, so the log is then left beside
// it, or else in the user's home.
void save_remains(const JobFolder& folder, const Job& job, bool was_killed);

// Throws Error if something is left.
void remove_folder(const JobFolder& folder, double timeout_s);

// Has another short try at what earlier epilogs could not remove.
void sweep_beside(const JobFolder& folder);

}  // namespace offramp::slurm
