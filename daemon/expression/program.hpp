// An expression made ready for its operands' types: a list of loops, each over a batch that fits
// in the first-level cache. Reals are float64. Whole numbers are int64, and a batch in which one
// does not fit is run again with 64 bits and a sign, and in floating point beyond that.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "daemon/expression/syntax.hpp"
#include "proto/types.hpp"

namespace offramp::expression {

inline constexpr std::size_t batch_size = 512;

// What an operand stands for.
struct Meaning {
  Type type = Type::float64;
  std::optional<Wide> constant = {};
};

struct Input {
  const std::byte* data = nullptr;  // of no use for a constant
  std::int64_t stride_bytes = 0;
};

// One thread at a time.
class Program {
 public:
  // A meaning for each operand. Throws Error with the position of one whose type does not suit.
  Program(const Expression& expression, std::span<const Meaning> meanings);

  bool is_whole() const { return code_[root_].is_whole; }

  // An input for each operand, and at most batch_size elements.
  void run(std::span<const Input> inputs, std::size_t count);

  // The results of the last run. They may lie in its inputs.
  const double* reals();
  // Writes the places at which a condition held, plus base, and returns how many. `to` has room
  // for the whole batch.
  std::size_t places(std::int64_t base, std::int64_t* to) const;
  // False if a value does not fit an integer type. A real is rounded to the nearest.
  bool store(Type type, std::byte* to);

  struct Instruction {
    Op op = Op::whole;
    std::array<int, 3> arguments = {-1, -1, -1};
    bool is_whole = false;
    bool takes_wholes = false;
    bool is_constant = false;
    Wide value = 0;
    int operand = 0;
    Type type = Type::float64;  // of the operand
    Part part = Part::whole;
  };

  // The batches of one way of running: with int64, or Wide.
  template <class Whole>
  struct Registers {
    std::vector<double> reals;
    std::vector<Whole> wholes;
    std::vector<void*> own;  // by instruction
    std::vector<const void*> values;
    bool fits = true;  // whether the constants do
  };

 private:
  int emit(Instruction instruction);
  int as_real(int instruction);
  int emit_operation(Op op, std::array<int, 3> arguments);
  template <class Whole>
  bool run(Registers<Whole>& registers, std::span<const Input> inputs);

  std::vector<Instruction> code_;
  int root_ = 0;
  Registers<std::int64_t> narrow_;
  Registers<Wide> wide_;
  bool is_wide_ = false;
  std::size_t count_ = 0;
  std::vector<double> converted_;
};

}  // namespace offramp::expression
