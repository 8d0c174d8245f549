// TUTTI_ID_FILE: a fresh key to rank 0's id server and its addresses, which only this user can read.
#pragma once

#include <filesystem>

#include "src/bootstrap/launcher/id_server.hpp"
#include "transport/socket/endpoint.hpp"

namespace tutti::launcher {

// Lasts as long as this object, or is left stale by a process that is killed.
class IdFile {
 public:
  // Replaces a stale or empty file, and refuses any other.
  IdFile(std::filesystem::path path, const Token& key, const Endpoint& server);
  IdFile(const IdFile&) = delete;
  ~IdFile();

 private:
  std::filesystem::path path_;
};

// Throws Retry if the file is missing or empty.
ServerAddress read_id_file(const std::filesystem::path& path);

}  // namespace tutti::launcher
