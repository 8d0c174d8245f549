#include "src/bootstrap/launcher/id_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

namespace tutti::launcher {
namespace {

struct IdFileContents {
  std::array<char, 15> format = std::to_array("tutti-id-file\n");
  std::uint8_t version = 1;
  Token key{};
  Endpoint server{};
};

[[noreturn]] void refuse_file(const std::filesystem::path& path, std::string_view fault) {
  fail(tuttiInvalidArgument, "TUTTI_ID_FILE is \"{}\", {}", path.string(), fault);
}

void check_privacy(const struct stat& status, const std::filesystem::path& path) {
  if (status.st_uid != geteuid() || (status.st_mode & (S_IRWXG | S_IRWXO)) != 0)
    refuse_file(path, "which is open to other users. Remove it, or name a place that is yours alone.");
}

}  // namespace

ServerAddress read_id_file(const std::filesystem::path& path) {
  // Opening the folder makes NFS forget that the file was not there.
  const Descriptor folder(open(std::filesystem::absolute(path).parent_path().c_str(), O_RDONLY | O_CLOEXEC));
  if (!folder && errno != EACCES) refuse_file(path, "whose folder does not exist on this host.");
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status {};
  IdFileContents contents;
  const bool found = file && fstat(file.get(), &status) == 0;
  if (found && !S_ISREG(status.st_mode)) refuse_file(path, "which is not a plain file.");
  const ssize_t bytes = found ? read(file.get(), &contents, sizeof contents) : -1;
  if (bytes == 0 || (bytes < 0 && (errno == ENOENT || errno == ESTALE)))
    throw Retry{fmt::format("it has not written {}", path.string())};
  checked(bytes, fmt::format("read TUTTI_ID_FILE \"{}\"", path.string()));
  if (bytes != sizeof contents || contents.format != IdFileContents{}.format ||
      contents.version != IdFileContents{}.version)
    refuse_file(path, "which holds something else. Name a file that does not exist yet.");
  check_privacy(status, path);
  return {contents.key, targets_of(contents.server)};
}

IdFile::IdFile(std::filesystem::path path, const Token& key, const Endpoint& server)
    : path_(std::move(path)) {
  try {
    if (is_open(read_id_file(path_)))
      refuse_file(path_, "which another job is using. Give each job a file of its own.");
  } catch (const Retry&) {  // NOLINT(bugprone-empty-catch): the place is free
  }
  const std::string action = fmt::format("write TUTTI_ID_FILE \"{}\"", path_.string());
  std::string draft = path_.string() + ".XXXXXX";
  const Descriptor file(checked(mkostemp(draft.data(), O_CLOEXEC), action));
  try {
    struct stat status {};
    checked(fstat(file.get(), &status), action);
    check_privacy(status, path_);  // some file systems have no permissions
    const IdFileContents contents{.key = key, .server = server};
    write_at(file, 0, std::as_bytes(std::span(&contents, 1)), action);
    checked(fsync(file.get()), action);
    checked(rename(draft.c_str(), path_.c_str()), action);
  } catch (const Error&) {
    unlink(draft.c_str());
    throw;
  }
}

IdFile::~IdFile() { unlink(path_.c_str()); }

}  // namespace tutti::launcher
