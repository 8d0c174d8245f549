#include "bench/output_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include "tutti/detail/os/descriptor.hpp"

namespace tutti::bench {
namespace {

namespace fs = std::filesystem;

// A new file beside the real one, removed unless it has been renamed.
struct Draft {
  fs::path path;
  Descriptor file;

  Draft(const fs::path& real, std::string_view action)
      : path(real.parent_path() / fmt::format(".tutti-{}", getpid())),
        file(checked(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666), action)) {}
  ~Draft() { unlink(path.c_str()); }
};

void write_all(int file, std::string_view text, std::string_view action) {
  while (!text.empty()) text.remove_prefix(checked(write(file, text.data(), text.size()), action));
}

}  // namespace

OutputFile::OutputFile(std::string_view option, const std::string& path) try
    : action_(fmt::format("write {} {}", option, path)), path_(path == "/dev/stdout" ? "-" : path) {
  if (is_stdout()) return;
  struct stat status {};
  const bool exists = stat(path.c_str(), &status) == 0;
  if (!exists && errno != ENOENT) checked(-1, action_);
  if (S_ISDIR(status.st_mode) || !path_.has_filename())
    fail(tuttiInvalidArgument, "cannot {}: give the name of a file, not of a directory", action_);
  if (exists) checked(access(path.c_str(), W_OK), action_);
  replace_ = !exists || S_ISREG(status.st_mode);
  if (!replace_) return;
  path_ = fs::weakly_canonical(fs::absolute(path_));  // a link stays a link
  const Draft trial(path_, action_);
} catch (const Error& error) {
  throw Error(tuttiInvalidArgument, error.what());  // whatever the cause, the remedy is another path
}

void OutputFile::write(std::string_view text) const {
  if (is_stdout()) return write_all(STDOUT_FILENO, text, action_);
  if (!replace_) {
    const Descriptor file(checked(open(path_.c_str(), O_WRONLY | O_CLOEXEC), action_));
    return write_all(file.get(), text, action_);
  }
  const Draft draft(path_, action_);
  struct stat before {};
  if (stat(path_.c_str(), &before) == 0) fchmod(draft.file.get(), before.st_mode & ACCESSPERMS);
  write_all(draft.file.get(), text, action_);
  checked(rename(draft.path.c_str(), path_.c_str()), action_);
}

void OutputFile::append(std::string_view text) const {
  if (is_stdout()) return write_all(STDOUT_FILENO, text, action_);
  const Descriptor file(
      checked(open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666), action_));
  write_all(file.get(), text, action_);
}

}  // namespace tutti::bench
