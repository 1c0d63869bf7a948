// The rules for names, patterns and expressions, which the client and the daemon share.
#include <gtest/gtest.h>

#include <array>
#include <string>
#include <vector>

#include "proto/expression.hpp"
#include "proto/names.hpp"
#include "proto/types.hpp"

namespace offramp::proto {
namespace {

using Texts = std::vector<std::string>;
using Values = std::vector<std::int64_t>;

void expect_rule(const char* (*fault_of)(std::string_view), const Texts& good, const Texts& bad) {
  for (const std::string& name : good) EXPECT_EQ(fault_of(name), nullptr) << name;
  for (const std::string& name : bad) EXPECT_NE(fault_of(name), nullptr) << name;
}

TEST(Names, Utf8HasOnlyTheShortestFormsOfScalarValues) {
  for (const char* text : {"", "\x7f", "\xc2\x80", "\xe0\xa0\x80", "\xed\x9f\xbf", "\xee\x80\x80",
                           "\xf0\x90\x80\x80", "\xf4\x8f\xbf\xbf"}) {
    EXPECT_TRUE(is_utf8(text)) << text;
  }
  for (const char* text :
       {"\x80", "\xc1\xbf", "\xc2", "\xc2z", "\xe0\x9f\xbf", "\xed\xa0\x80", "\xed\xbf\xbf",
        "\xf0\x8f\xbf\xbf", "\xf4\x90\x80\x80", "\xf0\x90\x80"}) {
    EXPECT_FALSE(is_utf8(text)) << text;
  }
}

TEST(Names, EachKindHasItsOwnRule) {
  expect_rule(path_fault, {"u", "a/b c/..d", "g/time", "times", "größe", std::string(1024, 'n')},
              {"", "/u", "u/", "a//b", "a/./b", "..", "time", "time/u", "_offramp/u", "a\nb",
               std::string("a\0b", 3), "\xff", std::string(1025, 'n')});
  expect_rule(label_fault, {"x", "lat lon"}, {"", "a/b", "a,b", "time"});
  expect_rule(file_stem_fault, {"time", "a.b-1", std::string(200, 'n')},
              {"", ".", "..", ".hidden", "a/b", "a\tb", std::string(201, 'n')});
  expect_rule(parameter_fault, {"n", "_n2", "Rank", "sizes"},
              {"", "2n", "n-1", "größe", "rank", "size", "joined", "min", "max"});
  expect_rule([](std::string_view name) { return attribute_fault(name, false); },
              {"step", "time", "a/b", "name"}, {"", "offramp_x", "NAME", "DIMENSION_LIST"});
  expect_rule([](std::string_view name) { return attribute_fault(name, true); }, {"title"},
              {"step", "time", "offramp_format"});
}

// The definition, with no care for time.
bool matches_slowly(std::string_view pattern, std::string_view path) {
  if (pattern.empty()) return path.empty() || path[0] == '/';
  if (pattern[0] == '*' && matches_slowly(pattern.substr(1), path)) return true;
  if (path.empty()) return false;
  if (pattern[0] == '*') return matches_slowly(pattern, path.substr(1));
  return (pattern[0] == '?' || pattern[0] == path[0]) &&
         matches_slowly(pattern.substr(1), path.substr(1));
}

Texts all_words(std::string_view letters, std::size_t max_size) {
  Texts words{""};
  for (std::size_t i = 0; words[i].size() < max_size; ++i) {
    for (const char letter : letters) words.push_back(words[i] + letter);
  }
  words.erase(words.begin());
  return words;
}

TEST(Patterns, EveryShortOneSelectsWhatItsDefinitionSays) {
  const Texts patterns = all_words("ab/*?", 4);
  for (const std::string& path : all_words("ab/", 5)) {
    if (path_fault(path) != nullptr) continue;
    for (const std::string& pattern : patterns) {
      ASSERT_EQ(selects(pattern, path), matches_slowly(pattern, path)) << pattern << " " << path;
    }
  }
}

TEST(Patterns, TheLastThatMatchesDecidesAndNoneTakesExponentialTime) {
  const std::string patterns = "*\n!g\ng/keep";
  EXPECT_TRUE(selects(patterns, "gas"));
  EXPECT_FALSE(selects(patterns, "g/u"));
  EXPECT_TRUE(selects(patterns, "g/keep/u"));
  EXPECT_FALSE(selects("", "u"));
  std::string stars;
  for (int i = 0; i < 500; ++i) stars += "*a";
  EXPECT_FALSE(selects(stars + "b", std::string(1024, 'a')));
}

bool find_n(const void* /*context*/, std::string_view name, std::int64_t& value) {
  value = 5'000'000'000;
  return name == "n" || name == "joined_n";
}

TEST(Expressions, HaveThePrecedenceAndTheDivisionOfC) {
  const std::vector<std::pair<std::string, Values>> cases{
      {" ", {}},
      {"1 + 2 * 3, (1 + 2) * 3, 10 - 3 - 2, 100 / 10 / 5, 2 * 7 % 4", {7, 9, 5, 2, 2}},
      {"-7 / 2, -7 % 2, 7 % -2, 7 / -1, - -3, +4, 010", {-3, -1, 1, -7, 3, 4, 10}},
      {"n * 1000000000 + 1,\n\tmin(n, max(-1, 2)), joined_n",
       {5'000'000'000'000'000'001, 2, 5'000'000'000}},
      {"joined, 9223372036854775807, (-9223372036854775807 - 1) % -1",
       {joined_extent, INT64_MAX, 0}}};
  for (const auto& [text, expected] : cases) {
    Values values(8);
    const Evaluation result = evaluate(text, {find_n, nullptr}, values);
    EXPECT_STREQ(result.fault, nullptr) << text;
    values.resize(result.count);
    EXPECT_EQ(values, expected) << text;
  }
}

TEST(Expressions, AFaultIsNamedWithItsPlace) {
  struct Case {
    std::string text;
    std::string fault;
    std::size_t position;
  };
  for (const auto& [text, fault, position] :
       std::vector<Case>{{"n * n", "64 bits", 5},
                         {"9223372036854775807 + 1", "64 bits", 23},
                         {"-9223372036854775807 - 1", "64 bits", 24},  // which would mean joined
                         {"(-9223372036854775807 - 1) / -1", "64 bits", 31},
                         {"9223372036854775808", "64 bits", 18},
                         {"1 % 0", "zero", 5},
                         {"2 + m", "parameter", 4},
                         {"1.5", "operator", 1},
                         {"2n", "operator", 1},
                         {"joined + 1", "operator", 7},
                         {"1,", "a number", 2},
                         {"(1", "')'", 2},
                         {"min(1)", "second", 5},
                         {"1, 2, 3", "too many", 5},
                         {std::string(1000, '('), "deeply", 64},
                         {std::string(1025, ' '), "1024", 0}}) {
    std::array<std::int64_t, 2> values{};
    const Evaluation result = evaluate(text, {find_n, nullptr}, values);
    ASSERT_NE(result.fault, nullptr) << text;
    EXPECT_NE(std::string(result.fault).find(fault), std::string::npos) << result.fault;
    EXPECT_EQ(result.position, position) << text;
  }
}

TEST(Expressions, CheckingJudgesSyntaxAndNamesButNoValue) {
  const Names names{find_n, nullptr};
  EXPECT_STREQ(check_expressions("n * n, 1 / 0", &names).fault, nullptr);
  EXPECT_EQ(check_expressions("n * n, 1 / 0, m").count, 3);
  EXPECT_EQ(check_expressions("n, 2 * mm", &names).name, "mm");
  EXPECT_NE(check_expressions("n +").fault, nullptr);
}

}  // namespace
}  // namespace offramp::proto
