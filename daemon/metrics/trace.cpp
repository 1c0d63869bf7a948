#include "daemon/metrics/trace.hpp"

#include <algorithm>
#include <utility>

namespace offramp::metrics {

void Row::add(const Row& other) {
  if (other.most_wait_s > most_wait_s) slowest_rank = other.slowest_rank;
  first_step = std::min(first_step, other.first_step);
  last_step = std::max(last_step, other.last_step);
  held_bytes = std::max(held_bytes, other.held_bytes);
  for (const auto least : {&Row::least_wait_s, &Row::from_s, &Row::work_from_s}) {
    this->*least = std::min(this->*least, other.*least);
  }
  for (const auto most : {&Row::most_wait_s, &Row::to_s, &Row::work_to_s, &Row::most_latency_s}) {
    this->*most = std::max(this->*most, other.*most);
  }
  for (const auto sum : {&Row::wait_s, &Row::compute_s, &Row::full_s, &Row::compress_s,
                         &Row::move_s, &Row::write_s, &Row::slot_delay_s}) {
    this->*sum += other.*sum;
  }
  for (const auto sum : {&Row::waits, &Row::accepted_bytes, &Row::scratch_files, &Row::raw_bytes,
                         &Row::encoded_bytes, &Row::file_bytes, &Row::durable, &Row::partial,
                         &Row::skipped, &Row::failed}) {
    this->*sum += other.*sum;
  }
}

Row& Rows::at(std::int64_t step) {
  while (rows_.size() >= max_count && !rows_.contains(step >> shift_)) coarsen_to(shift_ + 1);
  Row& row = rows_[step >> shift_];
  row.first_step = std::min(row.first_step, step);
  row.last_step = std::max(row.last_step, step);
  return row;
}

void Rows::add(const Row& row) {
  at(row.first_step).add(row);
}

void Rows::coarsen_to(int shift) {
  if (shift <= shift_) return;
  shift_ = shift;
  for (const auto& [key, row] : std::exchange(rows_, {})) rows_[row.first_step >> shift_].add(row);
}

}  // namespace offramp::metrics
