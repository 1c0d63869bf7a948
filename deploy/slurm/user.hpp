// How root has something done as a job's user. For a process with one thread.
#pragma once

#include <functional>
#include <string>

#include "deploy/slurm/job_folder.hpp"

namespace offramp::slurm {

inline constexpr double chore_timeout_s = 10;

// For good: ids, groups and umask. Gives the user's home directory, if there is one. Throws Error.
std::string become_user(const Job& job);

// Runs work in a child, and kills that at the deadline: the user can stop it, and a file system can
// hang it. True if work returned. What it throws is printed.
bool in_child(double timeout_s, const std::function<void()>& work);

// Whether the condition came to hold in time.
bool await(double timeout_s, const std::function<bool()>& condition);

// Leaves none open but the standard three.
void close_other_descriptors();

}  // namespace offramp::slurm
