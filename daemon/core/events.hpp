// All that the core can be told, and all that it can ask for. Events from clients are untrusted.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "daemon/core/step.hpp"

namespace offramp::core {

// What the core needs to know of a run's config.
struct OutputPolicy {
  std::string name;
  std::string patterns = "*";
  std::int64_t every = 1;
  bool skips = false;
  int priority = 0;
};

struct RunPolicy {
  std::string name;
  std::uint32_t rank_count = 1;
  double close_timeout_s = 300;
  std::vector<OutputPolicy> outputs;
};

// How hard `compress = "auto"` should try.
enum class Effort : std::uint8_t { none, fast, thorough };

enum class Purpose : std::uint8_t { spare, loan, write };  // as in proto/client.fbs

// Outcomes so far, by StepState.
using Tally = std::array<std::uint64_t, 6>;

struct Asker {
  ClientId client = 0;
  std::uint32_t question = 0;
};

namespace event {

// Its output directories are locked and writable.
struct RunOpened {
  RunId run;
  ClientId opener;
  RunPolicy policy;
};
struct Joined {
  ClientId client;
  RunId run;
  std::uint32_t rank;
};
struct Defined {
  ClientId client;
  Variable variable;
};
struct Described {
  ClientId client;
  Description addition;
};
struct Blocks {  // wire::Blocks
  struct Record {
    std::uint32_t variable = 0;
    std::uint16_t slot = 0;
    std::uint64_t offset = 0;
    bool padded = false;
    bool indexed = false;
    bool is_index = false;
    bool replaces = false;
  };
  ClientId client;
  std::int64_t step;
  double time;
  std::vector<Record> records;
  std::vector<std::int64_t> extents;
  bool ends_step;
  std::uint32_t lane = 0;
};
struct Ask {  // wire::Ask
  Asker asker;
  Purpose purpose;
  std::uint32_t slot;
  std::uint64_t need_bytes;
  std::uint64_t wish_bytes;
  std::int64_t step;
  double time;
  OutputSet outputs;
};
struct AwaitRoom {
  Asker asker;
};
struct Flush {
  Asker asker;
  double timeout_s;
  bool judge;
};
struct Close {
  Asker asker;
};
struct AskState {
  Asker asker;
  std::uint32_t output;
  std::int64_t step;
};
struct Resume {
  ClientId client;
  std::int64_t step;
};
// The last event of every client.
struct Gone {
  ClientId client;
  std::int64_t open_step = -1;  // as its control page had it
  double open_time = 0;
};
struct GrantFailed {
  SegmentId segment;
};
struct TakenBack {
  std::optional<ClientId> for_client;
  std::vector<SegmentId> segments;
};
// The file is synced under its temporary name, if the outcome is durable or partial.
struct Written {
  RunId run;
  std::uint32_t output;
  Outcome outcome;
};
struct Published {
  RunId run;
  std::uint32_t output;
  std::vector<Outcome> outcomes;
};
// Bytes have reached storage for this run, or for one that it queues behind.
struct Progress {
  RunId run;
};
struct OutputsClosed {
  RunId run;
  std::string fault;  // empty if all is well
};
struct Tick {};

}  // namespace event

using Event =
    std::variant<event::RunOpened, event::Joined, event::Defined, event::Described, event::Blocks,
                 event::Ask, event::AwaitRoom, event::Flush, event::Close, event::AskState,
                 event::Resume, event::Gone, event::GrantFailed, event::TakenBack, event::Written,
                 event::Published, event::Progress, event::OutputsClosed, event::Tick>;

namespace action {

// These five answer a question.
struct Answer {
  Asker asker;
  Status status = Status::ok;
  std::string text = {};
  std::int64_t number = 0;
};
struct Grant {  // may bring GrantFailed
  Asker asker;
  SegmentId segment;
  std::uint32_t slot;
  std::uint64_t capacity_bytes;
  bool scratch;
};
struct LookAgain {
  Asker asker;
};
struct NoRoom {
  Asker asker;
};
struct Skip {
  Asker asker;
  OutputSet outputs;
};

struct Fault {
  ClientId client;
  Status status;
  std::string text;
};
struct Hold {
  ClientId client;
};
// The client broke the protocol. Close its connection, which brings Gone.
struct Dismiss {
  ClientId client;
  std::string reason;
};

// The daemon is done with the first so many blocks of a segment.
struct Retire {
  SegmentId segment;
  std::uint64_t blocks;
};
// Free those of the candidates that are parked with so many blocks, in order, until need_bytes
// are free; none if they would not suffice; all if need_bytes is 0. Brings TakenBack, before
// any other event.
struct TakeBack {
  std::vector<Retire> candidates;
  std::optional<ClientId> for_client = {};
  std::uint64_t need_bytes = 0;
};
// Free a segment whose owner is gone.
struct Free {
  SegmentId segment;
};

// Brings Written.
struct Write {
  RunId run;
  std::uint32_t output;
  std::shared_ptr<const Step> step;
  Effort effort;
};
// Brings Published. One at a time for each output, in the order of steps.
struct Publish {
  RunId run;
  std::uint32_t output;
  std::vector<Outcome> outcomes;
  std::optional<std::int64_t> resumed_from;
};
// Every rank has joined.
struct RunStarted {
  RunId run;
};
// No rank will end another step.
struct RunDeserted {
  RunId run;
};
// Every step has its outcome. Brings OutputsClosed.
struct CloseOutputs {
  RunId run;
};
// The core has forgotten the run. The status and text are those of its close.
struct RunEnded {
  RunId run;
  Tally tally;
  Status status;
  std::string text;
};
struct Log {
  enum Level : std::uint8_t { debug, info, warning, error };
  Level level;
  std::string text;
};

}  // namespace action

using Action =
    std::variant<action::Answer, action::Grant, action::LookAgain, action::NoRoom, action::Skip,
                 action::Fault, action::Hold, action::Dismiss, action::Retire, action::TakeBack,
                 action::Free, action::Write, action::Publish, action::RunStarted,
                 action::RunDeserted, action::CloseOutputs, action::RunEnded, action::Log>;

using Actions = std::vector<Action>;

// Thrown inside the core at what no correct client sends, and turned into Dismiss.
struct Violation {
  std::string reason;
};

}  // namespace offramp::core
