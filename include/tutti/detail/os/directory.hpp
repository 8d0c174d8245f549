#pragma once

#include <dirent.h>

#include <memory>
#include <string>
#include <vector>

namespace tutti {

// Lists a directory's entries that are not hidden, or none if it cannot be read. libstdc++'s
// directory_iterator would end the process when memory runs out.
inline std::vector<std::string> names_in(const std::string& folder) {
  std::vector<std::string> names;
  const std::unique_ptr<DIR, int (*)(DIR*)> stream(opendir(folder.c_str()), closedir);
  while (const dirent* entry = stream ? readdir(stream.get()) : nullptr) {
    if (entry->d_name[0] != '.') names.emplace_back(entry->d_name);
  }
  return names;
}

}  // namespace tutti
