// Reads a step's file, through HDF5's default driver.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "backends/hdf5/id.hpp"
#include "daemon/output/file_format.hpp"

namespace offramp::backends::hdf5 {

// The calls are those of output::FileFormat.
class StoredFile {
 public:
  explicit StoredFile(const output::Path& path);

  std::vector<output::StoredVariable> list() const;
  output::StoredVariable inquire(const std::string& name) const;
  void read(const std::string& name, Type type, const core::Box& box,
            std::span<std::byte> to) const;

 private:
  Id open_dataset(const std::string& name) const;

  Id file_;
};

}  // namespace offramp::backends::hdf5
