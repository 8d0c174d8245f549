#include "src/network/gossip.hpp"

namespace tutti {
namespace {

struct Item {
  int rank;
  Presence presence;
  Standing standing;
};

constexpr std::size_t kMostItems = UINT16_MAX / sizeof(Item);

bool is_sound(const Item& item, int ranks) {
  const Standing& standing = item.standing;
  return item.rank >= 0 && item.rank < ranks && item.presence <= Presence::failed &&
         standing.awaited < ranks &&
         std::ranges::all_of(
             std::array{standing.last, standing.collective, standing.on_gpu, standing.stall.call}, is_valid);
}

}  // namespace

std::optional<Remark> Hearsay::news(const Board& board) {
  const std::uint32_t edition = board.edition();
  if (edition == board_edition_) return std::nullopt;
  known_.resize(board.ranks());
  Remark remark{Remark::Topic::gossip};
  for (int rank = 0; rank < board.ranks(); ++rank) {
    // Read in this order, a departure comes with the rank's last words.
    const Presence presence = board.presence(rank);
    const Item item{rank, presence, board.standing(rank)};
    Known& known = known_[rank];
    if (presence <= known.presence && item.standing.edition <= known.edition) continue;
    if (remark.body.size() == kMostItems * sizeof item) return remark;
    known = {presence, std::max(known.edition, item.standing.edition)};
    remark.body.append(reinterpret_cast<const char*>(&item), sizeof item);
  }
  board_edition_ = edition;
  return remark.body.empty() ? std::nullopt : std::optional(remark);
}

void Gossip::hear(const Remark& remark, Hearsay& speaker) {
  speaker.known_.resize(board_.ranks());
  for (std::size_t at = 0; at + sizeof(Item) <= remark.body.size(); at += sizeof(Item)) {
    Item item{};
    std::memcpy(static_cast<void*>(&item), &remark.body[at], sizeof item);
    if (!is_sound(item, board_.ranks())) continue;
    Hearsay::Known& known = speaker.known_[item.rank];
    known = {std::max(known.presence, item.presence), std::max(known.edition, item.standing.edition)};
    if (!board_.is_local(item.rank)) {
      if (Standing& heard = heard_[item.rank]; heard.edition < item.standing.edition)
        keep_posted(item.rank, heard = item.standing);
    }
    board_.call_roll(item.standing.roll);
    board_.mark(item.rank, item.presence);
  }
}

void Gossip::mend() {
  const std::uint32_t edition = board_.edition();
  if (std::exchange(mended_edition_, edition) == edition) return;
  for (const auto& [rank, standing] : heard_) keep_posted(rank, standing);
}

void Gossip::keep_posted(int rank, const Standing& standing) const {
  if (board_.standing(rank).edition < standing.edition) board_.post(rank, standing);
}

}  // namespace tutti
