#include "proto/names.hpp"

#include <algorithm>
#include <array>
#include <cstdint>

#include "proto/limits.hpp"

namespace offramp::proto {
namespace {

constexpr std::size_t npos = std::string_view::npos;

// string_view::substr can throw, which would need the C++ runtime.
std::string_view head(std::string_view text, std::size_t size) {
  return {text.data(), std::min(size, text.size())};
}

const char* text_fault(std::string_view name) {
  static_assert(max_name_bytes == 1024);
  if (name.empty()) return "is empty";
  if (name.size() > max_name_bytes) return "is longer than 1024 bytes";
  if (!is_utf8(name)) return "is not UTF-8";
  const bool has_control = std::any_of(
      name.begin(), name.end(), [](unsigned char byte) { return byte < 0x20 || byte == 0x7f; });
  return has_control ? "has a control character" : nullptr;
}

// Linear backtracking to the last '*': a pattern cannot take exponential time.
bool matches(std::string_view pattern, std::string_view path) {
  std::size_t p = 0;
  std::size_t n = 0;
  std::size_t star = npos;
  std::size_t resume = 0;
  while (n < path.size()) {
    if (p == pattern.size() && path[n] == '/') return true;
    if (p < pattern.size() && pattern[p] == '*') {
      star = ++p;
      resume = n;
    } else if (p < pattern.size() && (pattern[p] == '?' || pattern[p] == path[n])) {
      ++p;
      ++n;
    } else if (star != npos) {
      p = star;
      n = ++resume;
    } else {
      return false;
    }
  }
  while (p < pattern.size() && pattern[p] == '*') ++p;
  return p == pattern.size();
}

}  // namespace

bool is_utf8(std::string_view text) {
  constexpr std::array<std::uint32_t, 4> smallest{0, 0x80, 0x800, 0x10000};
  for (std::size_t i = 0; i < text.size();) {
    const auto lead = static_cast<unsigned char>(text[i++]);
    if (lead < 0x80) continue;
    if (lead < 0xc2 || lead > 0xf4) return false;
    const std::size_t more = lead >= 0xf0 ? 3 : lead >= 0xe0 ? 2 : 1;
    if (text.size() - i < more) return false;
    std::uint32_t code = lead & (0x3fU >> more);
    for (const std::size_t end = i + more; i < end; ++i) {
      const auto byte = static_cast<unsigned char>(text[i]);
      if ((byte & 0xc0U) != 0x80) return false;
      code = code << 6U | (byte & 0x3fU);
    }
    if (code < smallest[more] || code > 0x10ffff || (code >= 0xd800 && code < 0xe000)) return false;
  }
  return true;
}

const char* path_fault(std::string_view path) {
  if (const char* fault = text_fault(path)) return fault;
  const std::string_view top = head(path, path.find('/'));
  if (top == "time" || top == "_offramp") return "is reserved: 'time' and '_offramp' are offramp's";
  while (true) {
    const std::size_t slash = path.find('/');
    const std::string_view part = head(path, slash);
    if (part.empty()) return "has a '/' at one end, or two in a row";
    if (part == "." || part == "..") return "has '.' or '..' as a part";
    if (slash == npos) return nullptr;
    path.remove_prefix(slash + 1);
  }
}

const char* label_fault(std::string_view label) {
  if (label.find_first_of("/,") != npos) return "has a '/' or a comma";
  return path_fault(label);
}

const char* attribute_fault(std::string_view name, bool on_root) {
  if (const char* fault = text_fault(name)) return fault;
  if (name.starts_with("offramp_") || (on_root && (name == "step" || name == "time"))) {
    return "is reserved: 'offramp_*', and 'step' and 'time' on the file, are offramp's";
  }
  if (name == "CLASS" || name == "NAME" || name == "DIMENSION_LIST" || name == "REFERENCE_LIST") {
    return "is reserved for HDF5's dimension scales";
  }
  return nullptr;
}

const char* file_stem_fault(std::string_view name) {
  static_assert(max_file_stem_bytes == 200);
  if (name.size() > max_file_stem_bytes) return "is longer than 200 bytes";
  if (const char* fault = text_fault(name)) return fault;
  if (name.find('/') != npos) return "has a '/'";
  return name.front() == '.' ? "starts with a dot" : nullptr;
}

const char* parameter_fault(std::string_view name) {
  if (const char* fault = text_fault(name)) return fault;
  const auto is_digit = [](char c) { return c >= '0' && c <= '9'; };
  const bool is_word = std::all_of(name.begin(), name.end(), [&](char c) {
    return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
  });
  if (!is_word || is_digit(name.front())) return "is not a letter followed by letters, digits or _";
  if (name == "rank" || name == "size" || name == "joined" || name == "min" || name == "max") {
    return "is reserved: rank, size, joined, min and max have a meaning in expressions";
  }
  return nullptr;
}

bool selects(std::string_view patterns, std::string_view path) {
  bool selected = false;
  while (!patterns.empty()) {
    std::string_view pattern = take_item(patterns, '\n');
    const bool excludes = pattern.starts_with('!');
    if (excludes) pattern.remove_prefix(1);
    if (matches(pattern, path)) selected = !excludes;
  }
  return selected;
}

std::string_view take_item(std::string_view& list, char separator) {
  std::string_view item = head(list, list.find(separator));
  list.remove_prefix(std::min(item.size() + 1, list.size()));
  while (item.starts_with(' ')) item.remove_prefix(1);
  while (item.ends_with(' ')) item.remove_suffix(1);
  return item;
}

}  // namespace offramp::proto
