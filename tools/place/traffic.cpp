#include "tools/place/traffic.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <tuple>

#include "daemon/os/error.hpp"

namespace offramp::place {
namespace {

constexpr double max_flow_bytes = 0x1p63;

class MatrixReader {
 public:
  MatrixReader(std::istream& text, const std::string& name, std::uint32_t rows,
               std::uint32_t columns)
      : text_(text), name_(name), rows_(rows), columns_(columns) {}

  Flows read() {
    if (!next_line()) fail("it is empty");
    if (line_.starts_with("%%MatrixMarket")) {
      read_market();
    } else if (line_.starts_with("# POINT TO POINT")) {
      read_monitoring();
    } else {
      read_plain();
    }
    return std::move(flows_);
  }

 private:
  [[noreturn]] void fail(const std::string& fault) const {
    throw Error(Status::argument, fmt::format("{}:{}: {}", name_, std::max(number_, 1UL), fault));
  }

  bool next_line() {
    constexpr const char* gaps = " \t\r,;";
    do {
      if (!std::getline(text_, line_)) {
        if (text_.bad()) throw os_error("read " + name_);
        return false;
      }
      ++number_;
      words_.clear();
      for (std::size_t at = 0; (at = line_.find_first_not_of(gaps, at)) != std::string::npos;) {
        const std::size_t end = line_.find_first_of(gaps, at);
        words_.push_back(line_.substr(at, end - at));
        at = end;
      }
    } while (words_.empty());
    return true;
  }
  bool is_comment() const { return words_[0].starts_with('#') || words_[0].starts_with('%'); }
  bool next_entry() {
    while (next_line()) {
      if (!is_comment()) return true;
    }
    return false;
  }

  double value(std::size_t word, const char* field, double least, double most,
               bool is_whole) const {
    if (word >= words_.size()) fail(fmt::format("{} is missing", field));
    const std::string& given = words_[word];
    double number = 0;
    const auto [end, error] = std::from_chars(given.data(), given.data() + given.size(), number);
    if (error == std::errc() && end == given.data() + given.size() && number >= least &&
        number <= most && (!is_whole || number == std::floor(number))) {
      return number;
    }
    fail(fmt::format(
        "{} is '{:.40}', and not a {}", field, given,
        is_whole ? fmt::format("whole number from {} to {}", least, most) : "number of bytes"));
  }
  double bytes(std::size_t word) const { return value(word, "BYTES", 0, max_flow_bytes, false); }

  // FROM and TO from this word on, which count from base.
  Flow ends(std::size_t word, std::uint32_t base) const {
    return {
        static_cast<std::uint32_t>(value(word, "FROM", base, rows_ - 1 + base, true)) - base,
        static_cast<std::uint32_t>(value(word + 1, "TO", base, columns_ - 1 + base, true)) - base};
  }
  void add(Flow flow, double size_bytes) {
    if (size_bytes > 0) flows_.push_back({flow.from, flow.to, size_bytes});
  }

  void read_market() {
    if (words_.size() != 5 || words_[2] != "coordinate" ||
        (words_[3] != "real" && words_[3] != "integer") ||
        (words_[4] != "general" && words_[4] != "symmetric")) {
      fail("only a coordinate matrix of reals or integers is read, general or symmetric");
    }
    const bool is_symmetric = words_[4] == "symmetric";
    if (is_symmetric && rows_ != columns_) fail("a matrix of this shape cannot be symmetric");
    if (!next_entry()) fail("the line with the matrix's size is missing");
    value(0, "ROWS", rows_, rows_, true);
    value(1, "COLUMNS", columns_, columns_, true);
    double left = value(2, "ENTRIES", 0, 0x1p53, true);
    for (; next_entry(); --left) {
      const Flow flow = ends(0, 1);
      add(flow, bytes(2));
      if (is_symmetric && flow.from != flow.to) add({flow.to, flow.from}, bytes(2));
    }
    if (left != 0)
      fail(fmt::format("there are {} entries than ENTRIES", left > 0 ? "fewer" : "more"));
  }

  // E is the program's messages, and I those of its collectives. The rest counts them again.
  void read_monitoring() {
    while (next_entry()) {
      if (words_[0] == "E" || words_[0] == "I") add(ends(1, 0), bytes(3));
    }
  }

  void read_plain() {
    if (is_comment() && !next_entry()) fail("it has only comments");
    std::vector<std::tuple<unsigned long, std::vector<std::string>>> undecided;
    const bool has_three = words_.size() == 3;
    std::uint32_t row = 0;
    const auto take = [&](bool is_table) {
      if (words_.size() != (is_table ? columns_ : 3) || (is_table && row == rows_)) {
        fail(fmt::format("a line must be FROM TO BYTES, or one of a table's {} rows of {} numbers",
                         rows_, columns_));
      }
      if (!is_table) return add(ends(0, 0), bytes(2));
      for (std::uint32_t column = 0; column < columns_; ++column) add({row, column}, bytes(column));
      ++row;
    };
    // With three columns, only the number of lines tells a table from a list.
    do {
      has_three&& columns_ == 3 ? static_cast<void>(undecided.emplace_back(number_, words_))
                                : take(!has_three);
    } while (next_entry());
    for (auto& line : undecided) {
      std::tie(number_, words_) = std::move(line);
      take(undecided.size() == rows_);
    }
    if (row > 0 && row < rows_) fail(fmt::format("the table has {} rows, and not {}", row, rows_));
  }

  std::istream& text_;
  const std::string& name_;
  std::uint32_t rows_;
  std::uint32_t columns_;
  std::string line_;
  unsigned long number_ = 0;
  std::vector<std::string> words_;
  Flows flows_;
};

}  // namespace

Flows slab_reads(const std::vector<double>& output_bytes, std::uint32_t readers) {
  // On a line on which each rank is `readers` long, and each reader `ranks`.
  const std::uint64_t ranks = output_bytes.size();
  Flows reads;
  for (std::uint64_t at = 0; at < ranks * readers;) {
    const auto rank = static_cast<std::uint32_t>(at / readers);
    const auto reader = static_cast<std::uint32_t>(at / ranks);
    const std::uint64_t end = std::min(std::uint64_t{rank + 1} * readers, (reader + 1) * ranks);
    reads.push_back({rank, reader, output_bytes[rank] * static_cast<double>(end - at) / readers});
    at = end;
  }
  return reads;
}

Flows read_matrix(std::istream& text, const std::string& name, std::uint32_t rows,
                  std::uint32_t columns) {
  return MatrixReader(text, name, rows, columns).read();
}

}  // namespace offramp::place
