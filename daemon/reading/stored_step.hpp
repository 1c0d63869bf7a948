// A step's file, seen as the blocks that ranks might have handed over. Values are read only when
// they are asked for, by a reader or by a filter.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "daemon/operators/surroundings.hpp"
#include "daemon/output/step_writer.hpp"
#include "daemon/reading/supply.hpp"

namespace offramp::reading {

class StoredStep final : public Supply, public operators::Memory {
 public:
  using Memory = Supply::Memory;

  // Throws Error unless the file is that of this step.
  StoredStep(const output::Backends& backends, const output::Path& path, std::int64_t number);

  // Each rank has a block of a joined variable, and its own of a per-rank one. Any other variable
  // is one block of rank 0.
  const core::Step& step() const { return step_; }

  // The blocks may also be those that filters have made of the step's.
  void read(const core::Block& block, const core::Box& box, std::span<std::byte> to) override;
  void read_index(const core::Block& block, std::int64_t first,
                  std::span<std::int64_t> to) override;

  const std::byte* find(core::Place place, std::uint64_t size_bytes) override;
  operators::Room allocate(std::uint64_t size_bytes) override;

 private:
  // A box of a dataset, or with no path, room for a filter.
  struct Segment {
    std::string path;
    Type type = Type::float64;
    core::Box box;
    std::shared_ptr<os::Mapping> memory = {};  // once it is needed
  };

  void add_variables(const output::FileLayout& layout);
  void add_global(const output::DatasetLayout& dataset, bool is_joined);
  void add_per_rank(const std::string& name, std::uint32_t flags,
                    const std::vector<const output::DatasetLayout*>& datasets);
  void add_block(core::Block block, const std::string& path, core::Box stored);
  std::shared_ptr<os::Mapping> map(std::uint64_t size_bytes);
  Error foreign() const;

  output::FileSystem& files_;
  output::Path path_;
  std::unique_ptr<output::OpenFile> file_;
  core::Step step_;
  std::vector<Segment> segments_;  // by their id, less 1
  std::uint64_t mapped_bytes_ = 0;
};

}  // namespace offramp::reading
