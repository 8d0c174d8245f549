#include "transport/socket/dialer.hpp"

namespace tutti {

Dialer::Dialer(std::vector<SocketAddress> addresses, const Secret& secret, ConnectionHeader header,
               Traffic traffic, Time now)
    : addresses_(std::move(addresses)), secret_(secret), header_(header), traffic_(traffic), next_try_(now) {}

std::optional<ConnectResult> Dialer::step(Waits& waits, Time now) {
  if (!connector_ && now >= next_try_) {
    connector_.emplace(addresses_, secret_, header_, traffic_);
    active_at_ = now;
    next_check_ = now + timeouts::kSweep;
    segments_ = 0;
  }
  if (connector_) {
    try {
      std::optional<ConnectResult> result = connector_->step(waits);
      if (!result) {
        check_for_silence(*connector_, now);
        return std::nullopt;
      }
      if (result->welcome) return result;
      failures_ = {.tried = "an address at which it turns this connection down", .ever_connected = true};
    } catch (const Unreachable& unreachable) {
      failures_ = static_cast<const ConnectFailures&>(unreachable);
    }
    connector_.reset();
    next_try_ = now + std::exchange(pause_, std::min(2 * pause_, timeouts::kLongestRedial));
  }
  waits.within(next_try_ - now);
  return std::nullopt;
}

void Dialer::check_for_silence(Connector& connector, Time now) {
  if (now < next_check_) return;
  next_check_ = now + timeouts::kTick;
  const std::uint32_t segments = connector.segments_received();
  if (segments > std::exchange(segments_, segments)) heard_at_ = active_at_ = now;
  // The peer may already be setting up a link on a data connection, so that one is left to TCP.
  const bool may_restart = traffic_ == Traffic::control || !connector.sent_header();
  if (may_restart && now - active_at_ > timeouts::kSilence) connector.time_out();
}

}  // namespace tutti
