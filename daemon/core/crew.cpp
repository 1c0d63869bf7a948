#include "daemon/core/crew.hpp"

#include <algorithm>

namespace offramp::core {
namespace {

const task::Write* spooling(const Task& task) {
  const auto* write = std::get_if<task::Write>(&task.what);
  return write != nullptr && !write->address ? write : nullptr;
}

}  // namespace

void Crew::add(RunId run, Task task, int priority, double slot_s) {
  const auto before = std::find_if(jobs_.begin(), jobs_.end(),
                                   [&](const Job& other) { return other.priority < priority; });
  jobs_.insert(before, Job{run, std::move(task), priority, slot_s, ++last_id_});
}

void Crew::proceed(RunId run, const message::Reserved& reserved) {
  for (Job& job : jobs_) {
    const task::Write* write = spooling(job.task);
    if (job.run != run || job.task.file != reserved.file || write == nullptr ||
        write->index != reserved.index) {
      continue;
    }
    job.held = action::Proceed{job.id, reserved.address, reserved.crc32, reserved.error};
  }
}

void Crew::hurry(RunId run, std::int64_t through) {
  for (Job& job : jobs_) {
    if (job.run == run && job.task.file.step <= through) job.slot_s = 0;
  }
}

void Crew::cancel(RunId run) {
  jobs_.remove_if([&](const Job& job) { return job.run == run && !job.is_running; });
  for (Job& job : jobs_) {
    if (job.run != run) continue;
    job.held.reset();
    actions_.emplace_back(action::Cancel{job.id});
  }
}

const Crew::Job& Crew::job(TaskId id) const {
  const auto found =
      std::find_if(jobs_.begin(), jobs_.end(), [&](const Job& job) { return job.id == id; });
  require(found != jobs_.end() && found->is_running, "only a running task is heard from");
  return *found;
}

Crew::Job Crew::finish(TaskId id) {
  Job done = job(id);
  jobs_.remove_if([&](const Job& other) { return other.id == id; });
  --running_;
  arena_.end_lease(done.leased_bytes);
  return done;
}

bool Crew::may_start(const Job& job) const {
  const auto of_output = std::count_if(jobs_.begin(), jobs_.end(), [&](const Job& other) {
    return other.is_running && other.run == job.run &&
           other.task.file.output == job.task.file.output;
  });
  return has_free_writer() && static_cast<std::size_t>(of_output) < max_of_output();
}

// A spool that takes a whole part lets it be compressed before its slot and written in one go.
// Ranks come first, so it gets only what they are far from needing.
void Crew::launch(Job& job) {
  if (const task::Write* write = spooling(job.task)) {
    job.leased_bytes = arena_.lease(write->part->bound_bytes);
  }
  job.is_running = true;
  ++running_;
  actions_.emplace_back(action::Work{job.id, job.run, job.task, job.leased_bytes,
                                     std::exchange(job.slot_delay_s, 0)});
}

void Crew::start(double now_s) {
  bool is_short_of_writers = false;
  for (Job& job : jobs_) {
    job.slot_delay_s += now_s - std::exchange(job.early_s, std::nullopt).value_or(now_s);
    if (job.is_running || (now_s < job.slot_s && spooling(job.task) == nullptr)) continue;
    if (may_start(job)) {
      launch(job);
    } else {
      is_short_of_writers = true;
    }
  }
  next_slot_s_.reset();
  for (Job& job : jobs_) {
    if (job.held && (now_s >= job.slot_s || is_short_of_writers)) {
      job.held->slot_delay_s = std::exchange(job.slot_delay_s, 0);
      actions_.emplace_back(*std::exchange(job.held, std::nullopt));
      job.slot_s = 0;
    } else if ((job.held || !job.is_running) && now_s < job.slot_s) {
      job.early_s = now_s;
      next_slot_s_ = std::min(job.slot_s, next_slot_s_.value_or(job.slot_s));
    }
  }
}

}  // namespace offramp::core
