#include "tests/bench/command.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <sstream>

namespace tutti::test {
namespace {

constexpr int kPatienceMs = 240'000;

bool read_some(int file, std::string& text) {
  pollfd wanted{file, POLLIN, 0};
  if (poll(&wanted, 1, kPatienceMs) == 0)
    fail(tuttiInternalError, "the program hangs, after printing:\n{}", text);
  std::array<char, 4096> chunk{};
  const ssize_t size = checked(read(file, chunk.data(), chunk.size()), "read the program's output");
  text.append(chunk.data(), size);
  return size > 0;
}

}  // namespace

Words words_of(std::string_view text) {
  std::istringstream stream{std::string(text)};
  Words words;
  for (std::string word; stream >> word;) words.push_back(word);
  return words;
}

std::vector<Words> rows_of(std::string_view table) {
  std::istringstream stream{std::string(table)};
  std::vector<Words> rows;
  for (std::string line; std::getline(stream, line);) {
    if (const Words words = words_of(line); !words.empty() && words[0] != "#") rows.push_back(words);
  }
  return rows;
}

int occurrences(std::string_view text, std::string_view part) {
  int count = 0;
  for (auto at = text.find(part); at != std::string_view::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

Command::Command(const std::string& program, const Words& arguments, const Words& settings, int err) {
  prctl(PR_SET_CHILD_SUBREAPER, 1);  // orphans come to this process
  std::array<int, 2> ends{};
  checked(pipe2(ends.data(), O_CLOEXEC), "create a pipe");
  out_ = Descriptor(ends[0]);
  const Descriptor writer(ends[1]);
  pid_ = checked(fork(), "fork");
  setpgid(pid_, 0);
  if (pid_ != 0) return;

  dup2(writer.get(), STDOUT_FILENO);
  dup2(err >= 0 ? err : err_.get(), STDERR_FILENO);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGPIPE}) std::signal(signal, SIG_DFL);
  unsetenv("TUTTI_ALGO");
  for (const std::string& setting : settings) putenv(const_cast<char*>(setting.c_str()));
  std::vector<char*> argv = {const_cast<char*>(program.c_str())};
  for (const std::string& argument : arguments) argv.push_back(const_cast<char*>(argument.c_str()));
  argv.push_back(nullptr);
  execv(argv[0], argv.data());
  _exit(127);
}

Command::~Command() {
  if (waitpid(-pid_, nullptr, WNOHANG) >= 0) kill(-pid_, SIGKILL);  // only while the group is still ours
  while (waitpid(-pid_, nullptr, 0) > 0) continue;
}

const std::string& Command::read_until(std::string_view text) {
  while (seen_.find(text) == std::string::npos && read_some(out_.get(), seen_)) continue;
  return seen_;
}

Outcome Command::finish() {
  while (out_ && read_some(out_.get(), seen_)) continue;
  int status = 0;
  checked(waitpid(pid_, &status, 0), "wait for the program");
  Outcome outcome{WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status), seen_, ""};
  lseek(err_.get(), 0, SEEK_SET);
  while (read_some(err_.get(), outcome.err)) continue;
  return outcome;
}

int Command::orphans() const {
  int count = 0;
  while (waitpid(-pid_, nullptr, 0) > 0) ++count;
  return count;
}

}  // namespace tutti::test
