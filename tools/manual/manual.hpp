// A command line's definitions, and the man page and the shell completions that follow from them.
#pragma once

#include <string>
#include <vector>

namespace offramp::manual {

struct Argument {
  std::vector<std::string> flags;  // with their dashes; none if it is positional
  // Empty if it takes none. "a|b" completes to those words, DIRECTORY to directories, and FILE or
  // any other positional to files.
  std::string value;
  std::string help;
  bool is_required = false;

  bool operator==(const Argument&) const = default;
};

struct Command {
  std::string name;
  std::string description;  // its first line is the summary
  // Paragraphs. A line that ends with a colon is a heading, if indented lines follow it. In those,
  // two spaces part a term from its meaning.
  std::string notes;
  std::vector<Argument> arguments;
  std::vector<Command> commands;

  std::string summary() const { return description.substr(0, description.find('\n')); }
};

std::string man_page(const Command& program, const std::string& version);
std::string bash_completion(const Command& program);
std::string zsh_completion(const Command& program);

}  // namespace offramp::manual
