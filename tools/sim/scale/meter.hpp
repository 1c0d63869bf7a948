// What the scale study measures for real: processor time, the heap, and the cost of a packet.
#pragma once

#include <cstdint>

namespace offramp::scale {

// Of the calling thread, so that a busy machine changes little.
double cpu_s();

struct Heap {
  std::int64_t bytes = 0;
  std::int64_t most_bytes = 0;
};

// While it lives, this thread's `new` and `delete` count for that heap, or with nullptr for none.
class Charge {
 public:
  explicit Charge(Heap* heap);
  ~Charge();
  Charge(const Charge&) = delete;
  Charge& operator=(const Charge&) = delete;

 private:
  Heap* outer_;
};

// The processor time of sending and receiving one packet, of which each end is taken to pay half.
struct PacketCost {
  double each_s = 0;
  double byte_s = 0;
};

// Through the daemon's transport, on loopback. Throws Error.
PacketCost measure_packets();

}  // namespace offramp::scale
