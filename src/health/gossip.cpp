#include "src/health/gossip.hpp"

namespace tutti {
namespace {

struct Item {
  int rank;
  RankState state;
  RankStatus status;
};

constexpr std::size_t kMostItems = UINT16_MAX / sizeof(Item);

bool is_sound(const Item& item, int ranks) {
  const RankStatus& status = item.status;
  return item.rank >= 0 && item.rank < ranks && item.state <= RankState::failed && status.awaited < ranks &&
         std::ranges::all_of(std::array{status.last, status.collective, status.on_gpu, status.stall.call},
                             is_valid);
}

}  // namespace

std::optional<ControlMessage> Hearsay::news(const StatusTable& table) {
  const std::uint32_t version = table.version();
  if (version == board_edition_) return std::nullopt;
  known_.resize(table.ranks());
  ControlMessage message{ControlMessage::Type::gossip};
  for (int rank = 0; rank < table.ranks(); ++rank) {
    // Read in this order, a departure comes with the rank's last words.
    const RankState state = table.state(rank);
    const Item item{rank, state, table.status(rank)};
    Known& known = known_[rank];
    if (state <= known.state && item.status.version <= known.version) continue;
    if (message.body.size() == kMostItems * sizeof item) return message;
    known = {state, std::max(known.version, item.status.version)};
    message.body.append(reinterpret_cast<const char*>(&item), sizeof item);
  }
  board_edition_ = version;
  return message.body.empty() ? std::nullopt : std::optional(message);
}

void Gossip::receive(const ControlMessage& message, Hearsay& speaker) {
  speaker.known_.resize(table_.ranks());
  for (std::size_t at = 0; at + sizeof(Item) <= message.body.size(); at += sizeof(Item)) {
    Item item{};
    std::memcpy(static_cast<void*>(&item), &message.body[at], sizeof item);
    if (!is_sound(item, table_.ranks())) continue;
    Hearsay::Known& known = speaker.known_[item.rank];
    known = {std::max(known.state, item.state), std::max(known.version, item.status.version)};
    if (!table_.is_local(item.rank)) {
      if (RankStatus& heard = heard_[item.rank]; heard.version < item.status.version)
        keep_posted(item.rank, heard = item.status);
    }
    table_.call_roll(item.status.roll);
    table_.mark(item.rank, item.state);
  }
}

void Gossip::mend() {
  const std::uint32_t version = table_.version();
  if (std::exchange(mended_edition_, version) == version) return;
  for (const auto& [rank, status] : heard_) keep_posted(rank, status);
}

void Gossip::keep_posted(int rank, const RankStatus& status) const {
  if (table_.status(rank).version < status.version) table_.post(rank, status);
}

}  // namespace tutti
