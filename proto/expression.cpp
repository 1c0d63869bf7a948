#include "proto/expression.hpp"

#include <algorithm>
#include <array>

#include "proto/types.hpp"

namespace offramp::proto {
namespace {

constexpr int max_depth = 64;
constexpr const char* overflow = "the result does not fit in 64 bits";

bool is_digit(char c) {
  return c >= '0' && c <= '9';
}

bool is_letter(char c) {
  return c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

// Recursive descent. After the first fault every rule returns 0 and consumes nothing.
class Parser {
 public:
  Parser(std::string_view text, const Names* names, bool computes)
      : text_(text), names_(names), computes_(computes) {}

  Evaluation list(std::span<std::int64_t> values) {
    if (text_.size() > max_expression_bytes) fail("it is longer than 1024 bytes");
    if (!at_end()) {
      do {
        if (result_.count == values.size()) fail("there are too many entries");
        const std::int64_t value = entry();
        if (result_.fault == nullptr) values[result_.count++] = value;
      } while (take(','));
    }
    if (!at_end()) fail("an operator or a comma is expected");
    return result_;
  }

 private:
  std::int64_t entry() {
    const std::size_t start = position_;
    if (word() == "joined") return joined_extent;
    position_ = start;
    const std::int64_t value = sum();
    return value == joined_extent ? fail_arithmetic(overflow) : value;
  }

  std::int64_t sum() {
    std::int64_t value = product();
    while (true) {
      if (take('+')) {
        if (__builtin_add_overflow(value, product(), &value)) fail_arithmetic(overflow);
      } else if (take('-')) {
        if (__builtin_sub_overflow(value, product(), &value)) fail_arithmetic(overflow);
      } else {
        return value;
      }
    }
  }

  std::int64_t product() {
    std::int64_t value = factor();
    while (true) {
      if (take('*')) {
        if (__builtin_mul_overflow(value, factor(), &value)) fail_arithmetic(overflow);
      } else if (take('/')) {
        value = divide(value, false);
      } else if (take('%')) {
        value = divide(value, true);
      } else {
        return value;
      }
    }
  }

  std::int64_t divide(std::int64_t dividend, bool remainder) {
    const std::int64_t divisor = factor();
    if (divisor == 0) return fail_arithmetic("division by zero");
    if (divisor == -1) return remainder ? 0 : negate(dividend);
    return remainder ? dividend % divisor : dividend / divisor;
  }

  std::int64_t negate(std::int64_t value) {
    return __builtin_sub_overflow(0, value, &value) ? fail_arithmetic(overflow) : value;
  }

  std::int64_t factor() {
    if (depth_ == max_depth) return fail("it is nested too deeply");
    ++depth_;
    std::int64_t value = 0;
    if (take('-')) {
      value = negate(factor());
    } else if (take('+')) {
      value = factor();
    } else if (take('(')) {
      value = sum();
      expect(')', "')' is expected");
    } else {
      value = is_digit(peek()) ? number() : name();
    }
    --depth_;
    return value;
  }

  std::int64_t number() {
    std::int64_t value = 0;
    for (; position_ < text_.size() && is_digit(text_[position_]); ++position_) {
      if (__builtin_mul_overflow(value, 10, &value) ||
          __builtin_add_overflow(value, text_[position_] - '0', &value)) {
        return fail("the number does not fit in 64 bits");
      }
    }
    return value;
  }

  std::int64_t name() {
    const std::string_view name = word();
    if (name.empty()) return fail("a number, a name or '(' is expected");
    if (name == "min" || name == "max") {
      expect('(', "'(' is expected");
      const std::int64_t left = sum();
      expect(',', "a second argument is expected");
      const std::int64_t right = sum();
      expect(')', "')' is expected");
      return name == "min" ? std::min(left, right) : std::max(left, right);
    }
    std::int64_t value = 1;
    if (names_ != nullptr && !names_->find(names_->context, name, value)) {
      position_ -= name.size();
      result_.name = name;
      return fail("no integer parameter has this name");
    }
    return value;
  }

  std::string_view word() {
    if (!is_letter(peek())) return {};
    const std::size_t start = position_;
    while (position_ < text_.size() &&
           (is_letter(text_[position_]) || is_digit(text_[position_]))) {
      ++position_;
    }
    return {text_.data() + start, position_ - start};
  }

  bool at_end() {
    constexpr std::string_view blanks = " \t\r\n";
    while (position_ < text_.size() && blanks.find(text_[position_]) != std::string_view::npos) {
      ++position_;
    }
    return position_ == text_.size() || result_.fault != nullptr;
  }

  char peek() { return at_end() ? '\0' : text_[position_]; }

  bool take(char c) {
    if (peek() != c) return false;
    ++position_;
    return true;
  }

  void expect(char c, const char* fault) {
    if (!take(c)) fail(fault);
  }

  std::int64_t fail(const char* fault) {
    if (result_.fault == nullptr) {
      result_.fault = fault;
      result_.position = position_;
    }
    return 0;
  }

  std::int64_t fail_arithmetic(const char* fault) { return computes_ ? fail(fault) : 0; }

  std::string_view text_;
  const Names* names_;
  bool computes_;
  std::size_t position_ = 0;
  int depth_ = 0;
  Evaluation result_;
};

}  // namespace

Evaluation evaluate(std::string_view list, const Names& names, std::span<std::int64_t> values) {
  return Parser(list, &names, true).list(values);
}

Evaluation check_expressions(std::string_view list, const Names* names) {
  std::array<std::int64_t, max_dims> ignored{};
  return Parser(list, names, false).list(ignored);
}

}  // namespace offramp::proto
