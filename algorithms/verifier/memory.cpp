#include "algorithms/verifier/memory.hpp"

#include "algorithms/verifier/form.hpp"

namespace tutti::verifier {

Memory::Memory(const Claim& claim, const Symbols& symbols, int rank, int tiles)
    : symbols_(&symbols),
      rank_(rank),
      blocks_(claim.schedules[rank].blocks),
      tiles_(tiles),
      ranks_(static_cast<int>(claim.schedules.size())),
      reduces_(reduces(claim.collective)),
      may_overwrite_sent_input_(claim.has(kOverwritesSentInput)),
      input_start_(blocks_in(Where::input, claim, rank) < blocks_ ? rank : 0),
      output_start_(blocks_in(Where::output, claim, rank) < blocks_ ? rank : 0),
      cells_(tiles * blocks_ + claim.schedules.size()) {}

Symbol Memory::read(Where buffer, int block, const Access& access) {
  Cell& cell = cells_[index_of(buffer, block, access.tile)];
  follow(cell.writes, buffer, block, access);
  cell.reads[access.lane] = {access.seen[access.lane], access.member};
  if (buffer == Where::input) {
    if (cell.input_lost) flaw("reads input block {}, which a call in place has overwritten", block);
    ++cell.input_reads;
    cell.input_readers += access.readers;
    return symbols_->input(rank_, block);
  }
  // All tiles take the same steps, so what would be stale in a later tile is unwritten in the first, or a
  // race.
  if (cell.written == kNothing) flaw("reads unwritten {} block {}", name_of(buffer), block);
  return cell.written;
}

void Memory::write(Where buffer, int block, Symbol symbol, const Access& access) {
  Cell& cell = cells_[index_of(buffer, block, access.tile)];
  follow(cell.writes, buffer, block, access);
  follow(cell.reads, buffer, block, access);
  // A link may still be sending from the block, or may have put a message there already.
  if (buffer == Where::output && cell.written != kNothing) flaw("writes output block {} twice", block);
  cell.writes[access.lane] = {access.seen[access.lane], access.member};
  cell.written = symbol;
  if (buffer == Where::output) {
    // Copying a block onto itself is harmless, except in a reduction, which may pre-multiply it.
    const int beneath = output_start_ + block - input_start_;
    const bool same = beneath == symbols_->block_of(symbol) && symbol == symbols_->input(rank_, beneath);
    cell.input_lost = reduces_ || !same;
    if (cell.input_lost) check_sent_input(cell, beneath, symbol);
  }
}

// A result shows that the peer has read the input, if it contains that input and can have it by no other way.
void Memory::check_sent_input(const Cell& cell, int block, Symbol result) const {
  if (cell.input_readers == 0 || may_overwrite_sent_input_) return;
  if (cell.input_reads == 1 && cell.input_readers == 1 && symbols_->block_of(result) == block &&
      symbols_->contributions(result) == ranks_)
    return;
  flaw("in place, may overwrite input block {} before a peer has read it; mark the row kOverwritesSentInput",
       block);
}

Symbol Memory::result(int block, int tile) const {
  const Symbol symbol = cells_[index_of(Where::output, block, tile)].written;
  if (symbol == kNothing) flaw("never writes output block {}", block);
  return symbol;
}

int Memory::index_of(Where buffer, int block, int tile) const {
  if (buffer == Where::scratch) return tiles_ * blocks_ + block;
  return tile * blocks_ + block + (buffer == Where::input ? input_start_ : output_start_);
}

// Reports a race unless the access comes after the earlier ones under every interleaving.
void Memory::follow(const Touches& earlier, Where buffer, int block, const Access& access) {
  for (int lane = 0; lane < kMaxLanes; ++lane) {
    if (earlier[lane].step > access.seen[lane]) {
      flaw("races with lane {} for {} block {}{}", lane, name_of(buffer), block,
           buffer == Where::scratch ? "" : ", at least in place");
    }
  }
  const Touch own = earlier[access.lane];
  if (own.step == access.seen[access.lane] && own.member != access.member) {
    flaw("members {} and {} collide on {} block {}", own.member, access.member, name_of(buffer), block);
  }
}

}  // namespace tutti::verifier
