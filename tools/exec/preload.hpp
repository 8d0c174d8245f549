// Making the dynamic linker take Tutti's libnccl.so.2.
#pragma once

#include <filesystem>
#include <string>

namespace tutti::tools {

struct DropIn {
  std::filesystem::path path;
  int nccl_version;
};

// Finds the libnccl.so.2 that belongs to this command's libtutti. Throws unless it loads.
DropIn find_drop_in();

// The value for LD_PRELOAD, which keeps what is in `existing`.
std::string preload_with(const std::filesystem::path& library, std::string_view existing);

}  // namespace tutti::tools
