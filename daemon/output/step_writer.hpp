// Writes one output's file of one step, under a temporary name, and syncs it. A writer owns its
// workspace and its queue, and is used by one thread at a time.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "daemon/config/config.hpp"
#include "daemon/core/events.hpp"
#include "daemon/output/file_format.hpp"
#include "daemon/output/file_stream.hpp"
#include "daemon/output/tile_source.hpp"

namespace offramp::output {

// The concrete ones are named only by main.
struct Backends {
  FileSystem& files;
  FileFormat& format;
  // Never fails: if the best queue is refused, it gives another and says why in `refusal`.
  std::function<std::unique_ptr<WriteQueue>(config::Io io, std::string& refusal)> make_queue;
  std::function<std::unique_ptr<Codecs>()> make_codecs;
};

struct WriteJob {
  const config::Config& config;
  const std::string& run_name;
  std::uint32_t output;
  const core::Step& step;
  const Segments& segments;
  core::Effort effort;
  Path path;
  std::atomic<std::uint64_t>& progress;
};

struct WriteResult {
  core::Outcome outcome;
  std::string method;  // such as "io_uring with O_DIRECT"
  std::vector<std::string> warnings;
};

class StepWriter {
 public:
  // The most that a writer uses, with its codecs.
  static constexpr std::uint64_t workspace_bytes = std::uint64_t{20} << 20;

  explicit StepWriter(const Backends& backends) : backends_(backends) {}

  // Never throws. After a failure there is no file.
  WriteResult write(const WriteJob& job);

 private:
  struct Queue {
    std::unique_ptr<WriteQueue> queue;
    std::string refusal;
  };

  void write_file(const WriteJob& job, WriteResult& result);
  DatasetLayout write_dataset(const core::Dataset& dataset, Encoding encoding,
                              const Segments& segments, FileStream& stream);

  const Backends& backends_;
  std::map<config::Io, Queue> queues_;
  std::unique_ptr<Codecs> codecs_;
  os::Mapping staging_;
  os::Mapping tile_;
  os::Mapping band_;
};

}  // namespace offramp::output
