// What a fuzzer needs to know of a parser. To add one, list it in one of the functions below.
//
// An input is the parser's name, a newline, and the bytes that it is given. A fuzzer is a group of
// parsers that share a corpus.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace offramp::fuzz {

using Seeds = std::vector<std::string>;

struct Parser {
  std::string_view name;
  // May refuse its input with an Error. Any other exception is a finding.
  void (*read)(std::string_view bytes);
  Seeds (*seeds)();
  bool takes_records = false;  // so that mutations keep them apart
};

std::vector<Parser> text_parsers();
std::vector<Parser> stored_parsers();
std::vector<Parser> client_parsers();
std::vector<Parser> peer_parsers();

// One turn of a conversation.
struct Record {
  char tag = 0;
  std::string bytes = {};
};
std::vector<Record> records_of(std::string_view bytes);
std::string join(const std::vector<Record>& records);

// Ends the process, as a finding.
void expect(bool holds, std::string_view rule);

// Of the project, by its path from the root.
std::string source_file(const std::string& path);
// The examples of a language in the pages under docs/.
Seeds examples_in_docs(const std::string& language);

}  // namespace offramp::fuzz
