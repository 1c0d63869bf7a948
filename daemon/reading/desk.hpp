// Answers one reader's questions about its open step, wherever that comes from: a running job, a
// file, or a plugin's own node. One thread at a time.
#pragma once

#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "daemon/reading/catalogue.hpp"
#include "daemon/reading/supply.hpp"
#include "proto/client_generated.h"

namespace offramp::reading {

// A step as one reader sees it.
struct Sight {
  std::shared_ptr<const Catalogue> catalogue;
  std::shared_ptr<Supply> supply;
  std::int64_t step = 0;
  double time = 0;
  std::uint64_t skipped_count = 0;
};

// A finished message of the client protocol.
struct Parcel {
  std::vector<std::uint8_t> packet;
  os::Fd passed = {};
};

// As in proto/client.fbs.
namespace question {
struct AskCatalogue {};
struct AskSegment {
  core::SegmentId segment;
};
struct Fetch {
  std::uint32_t variable;
  std::int64_t block;
  bool is_index;
  std::uint8_t type;
  core::Box box;
  bool has_window;
};
}  // namespace question
using Question = std::variant<question::AskCatalogue, question::AskSegment, question::Fetch>;

// Nothing if it is not for a desk.
std::optional<Question> question_of(const wire::Message& message);

class Desk {
 public:
  // Neither blocks. Throws Error.
  void show(Sight sight);
  void clear() { sight_.supply = nullptr; }

  bool is_open() const { return sight_.supply != nullptr; }
  std::uint64_t serial() const { return serial_; }

  // id is that of the reader's question. answer may block, and throws Error.
  Parcel shown(std::uint32_t id) const;
  Parcel answer(std::uint32_t id, const Question& question);

 private:
  struct Shared {
    os::Fd file;
    os::Mapping memory;
  };

  static Shared make_shared(const char* name, std::uint64_t size_bytes);
  std::uint64_t spots_offset() const;
  void fetch(const question::Fetch& asked);

  Sight sight_;
  std::uint64_t serial_ = 0;
  std::uint64_t catalogue_serial_ = 0;
  Shared catalogue_;
  Shared window_;
};

}  // namespace offramp::reading
