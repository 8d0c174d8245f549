// Short control messages over a proved connection. Nothing here waits.
#pragma once

#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>

#include "transport/waits.hpp"

namespace tutti {

struct ControlMessage {
  enum class Type : std::uint16_t { failure, arrival, all_arrived, hello, history, gossip, goodbye };
  Type type;
  std::string body{};

  template <typename Record>
  static ControlMessage of(Type type, const Record& record) {
    return {type, std::string(reinterpret_cast<const char*>(&record), sizeof record)};
  }
  static ControlMessage of(const Error& error) {
    return {Type::failure, static_cast<char>(error.code()) + std::string(error.what())};
  }

  // What a short body lacks reads as zero.
  template <typename Record>
  [[nodiscard]] Record as() const {
    Record record{};
    std::memcpy(static_cast<void*>(&record), body.data(), std::min(body.size(), sizeof record));
    return record;
  }
  [[nodiscard]] Error as_error() const;
};

class ControlConnection {
 public:
  explicit ControlConnection(Descriptor socket) : socket_(std::move(socket)) {}

  void send(const ControlMessage& message);
  // The next whole remark, if any. Call it until there is none.
  std::optional<ControlMessage> receive(const Waits& waits);
  void add_to(Waits& waits) const { waits.add(socket_, unsent_.empty() ? POLLIN : POLLIN | POLLOUT); }

  // Whether the peer's host has acknowledged all that was said.
  [[nodiscard]] bool delivered() const;
  [[nodiscard]] bool backed_up() const { return !unsent_.empty(); }

  // Why nothing more will be heard; empty while it may be.
  [[nodiscard]] const std::string& ended() const { return ended_; }
  // Whether it ended because the peer's host stopped answering.
  [[nodiscard]] bool cut_off() const { return cut_off_; }

 private:
  void push();
  void look_for_silence();

  Descriptor socket_;
  std::string unsent_;
  std::string unread_;
  std::string ended_;
  bool cut_off_ = false;
  std::chrono::steady_clock::time_point next_look_;
};

}  // namespace tutti
