// Runs a program as a shell would, in a process group of its own, and sees what it leaves behind.
#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>
#include <vector>

#include "tutti/detail/os/descriptor.hpp"

namespace tutti::test {

using Words = std::vector<std::string>;

// Splits at white space.
Words words_of(std::string_view text);
// The words of each line that is not blank or a comment.
std::vector<Words> rows_of(std::string_view table);
int occurrences(std::string_view text, std::string_view part);

struct Outcome {
  int status = 0;  // or minus the signal that ended it
  std::string out;
  std::string err;
};

class Command {
 public:
  // `settings` are NAME=VALUE. If `err` is a descriptor, stderr goes there.
  Command(const std::string& program, const Words& arguments, const Words& settings = {}, int err = -1);
  Command(const Command&) = delete;
  ~Command();

  [[nodiscard]] pid_t pid() const { return pid_; }
  // Reads stdout until it has shown `text`, or has ended, and gives all of it so far.
  const std::string& read_until(std::string_view text);
  void close_stdout() { out_ = Descriptor(); }
  // Waits for the program and for the end of its stdout.
  Outcome finish();
  // After finish: how many of its processes outlived it. Waits for them to end.
  [[nodiscard]] int orphans() const;

 private:
  pid_t pid_ = 0;
  Descriptor out_;
  Descriptor err_ = anonymous_memory(0);
  std::string seen_;
};

// Few calls: these tests are about everything but speed.
inline constexpr const char* kBriefly = " --iters 1 --batches 1 --samples 1 -w 0";

inline Outcome run(const std::string& program, const std::string& arguments, const Words& settings = {}) {
  return Command(program, words_of(arguments), settings).finish();
}

}  // namespace tutti::test
