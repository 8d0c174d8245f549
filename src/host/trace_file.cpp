#include "src/host/trace_file.hpp"

#include <fcntl.h>

#include <map>
#include <tuple>

#include "transport/socket/process.hpp"
#include "tutti/detail/os/descriptor.hpp"

namespace tutti::host {
namespace {

// The bytes of the file that are locked: one while a process writes, and one for as long as it traces.
constexpr off_t kWriting = 0;
constexpr off_t kTracing = 1;

bool lock_byte(const Descriptor& file, int command, short type, off_t byte) {
  struct flock range {};
  range.l_type = type;
  range.l_start = byte;
  range.l_len = 1;
  return TEMP_FAILURE_RETRY(fcntl(file.get(), command, &range)) == 0;
}

}  // namespace

void add_to_trace_file(const std::string& path, std::string_view events) {
  const PerProcess<std::map<std::string, Descriptor>> files;
  const std::string action = fmt::format("write TUTTI_TRACE's file \"{}\"", path);
  Descriptor& file = (*files)[path];
  const bool joining = !file;
  if (joining) file = Descriptor(checked(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666), action));

  lock_byte(file, F_SETLKW, F_WRLCK, kWriting);
  const bool first = joining && lock_byte(file, F_SETLK, F_WRLCK, kTracing);
  lock_byte(file, F_SETLK, F_RDLCK, kTracing);
  constexpr std::string_view kEnd = "\n]\n";
  const off_t size = first && ftruncate(file.get(), 0) == 0 ? 0 : lseek(file.get(), 0, SEEK_END);
  const off_t at = std::max<off_t>(size - std::ssize(kEnd), 0);
  const std::string text = fmt::format("{}\n{}{}", at == 0 ? '[' : ',', events, kEnd);
  try {
    write_at(file, at, std::as_bytes(std::span(text)), action);
  } catch (const Error&) {
    // The events that fitted before stay readable.
    const WriteSignalGuard guard;
    if (ftruncate(file.get(), size) == 0 && at > 0)
      std::ignore = pwrite(file.get(), kEnd.data(), kEnd.size(), at);
    lock_byte(file, F_SETLK, F_UNLCK, kWriting);
    throw;
  }
  lock_byte(file, F_SETLK, F_UNLCK, kWriting);
}

}  // namespace tutti::host
