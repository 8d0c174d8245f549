#include "tools/exec/preload.hpp"

#include <dlfcn.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tutti/detail/core/error.hpp"

namespace tutti::tools {
namespace {

// LD_PRELOAD splits at spaces and colons and expands $LIB, with no way to quote. So such a path is reached
// through a link to its folder, which outlasts the program, as its descendants may.
std::filesystem::path preloadable(const std::filesystem::path& library) {
  if (library.native().find_first_of(" :$") == std::string::npos) return library;
  const std::filesystem::path links = fmt::format("/tmp/tutti-exec-{}", geteuid());
  if (mkdir(links.c_str(), S_IRWXU) != 0 && errno != EEXIST) checked(-1, "make " + links.native());
  struct stat status {};
  checked(lstat(links.c_str(), &status), "look at " + links.native());
  if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    fail(tuttiSystemError,
         "{} is not a folder that only you can write to. Remove it, or move Tutti to a path with no space, "
         "colon or $.",
         links.native());
  }
  const std::filesystem::path folder = library.parent_path();
  const std::filesystem::path link = links / fmt::format("{:016x}", hash_value(folder));
  if (symlink(folder.c_str(), link.c_str()) != 0 && (errno != EEXIST || read_symlink(link) != folder))
    checked(-1, "make the link " + link.native());
  return link / library.filename();
}

}  // namespace

DropIn find_drop_in() {
  Dl_info core{};
  if (dladdr(dlsym(RTLD_DEFAULT, "tuttiGetVersion"), &core) == 0)
    fail(tuttiSystemError, "cannot find libtutti.so.");
  DropIn found{std::filesystem::canonical(core.dli_fname).parent_path() / "tutti/libnccl.so.2", 0};
  // The dynamic linker would skip a preload that does not load, and run the program on NVIDIA's library.
  void* library = dlopen(preloadable(found.path).c_str(), RTLD_NOW | RTLD_LOCAL);
  const auto version = reinterpret_cast<int (*)(int*)>(library ? dlsym(library, "ncclGetVersion") : nullptr);
  if (!version) fail(tuttiSystemError, "cannot load {}: {}", found.path.native(), dlerror());
  version(&found.nccl_version);
  return found;
}

// Sanitizers and profilers have to stay ahead of the drop-in, and any other NCCL behind it.
std::string preload_with(const std::filesystem::path& library, std::string_view existing) {
  const std::string own = preloadable(library);
  std::string ahead;
  std::string behind;
  while (!existing.empty()) {
    const std::string entry(existing.substr(0, existing.find_first_of(" :")));
    existing.remove_prefix(std::min(entry.size() + 1, existing.size()));
    if (entry.empty() || entry == own) continue;
    if (std::filesystem::path(entry).filename().native().starts_with("libnccl.so")) {
      behind += ":" + entry;
    } else {
      ahead += entry + ":";
    }
  }
  return ahead + own + behind;
}

}  // namespace tutti::tools
