#include "cuda/ledger.hpp"

#include <algorithm>

namespace tutti::cuda {
namespace {

constexpr std::uint64_t kOpening = ~std::uint64_t{0};  // as an epoch, later than any call's

// Sequentially consistent. An owner clears a serial and then reads the epochs, and a borrower sets its epoch
// and then reads the serial, so nobody opens a buffer that its owner has taken back.
std::atomic_ref<std::uint64_t> shared_word(std::uint64_t& word) { return std::atomic_ref(word); }

}  // namespace

struct Ledger::Page {
  struct Source {
    cudaIpcMemHandle_t handle;
    std::uintptr_t base;
  };
  static Page& in(const Mapping& mapping) { return *reinterpret_cast<Page*>(mapping.get()); }

  std::uint64_t changes;  // follows each change of a serial
  std::array<Export, kMaxExports> exports;
  std::array<Source, kMaxExports> sources;  // each is published by its export's serial
};

Ledger::Page& Ledger::own_page() const { return *reinterpret_cast<Page*>(page_->get()); }

const Export* Ledger::connect(Colleagues& colleagues, std::span<const Peer> peers) {
  rank_ = colleagues.rank();
  const Descriptor memory = anonymous_memory(sizeof(Page));
  page_.emplace(memory, 0, sizeof(Page));
  const std::vector<Descriptor> pages = colleagues.share(memory);
  for (int peer = 0; peer < colleagues.ranks(); ++peer) {
    if (!peers[peer].in_process) lenders_.push_back({map_shared(pages[peer], 0, sizeof(Page))});
  }
  connected_ = true;
  return page_->on_gpu(own_page().exports.data());
}

// ---- As an owner ----

std::uint32_t Ledger::serial_of(const std::shared_ptr<Lendable>& buffer) {
  Page& page = own_page();
  const std::scoped_lock lock(mutex_);
  const auto place_of = [&](const auto& item) { return std::ranges::find(listed_, item) - listed_.begin(); };
  if (const std::size_t place = place_of(buffer); place < kMaxExports)
    return shared_word(page.exports[place].serial);
  const std::size_t place = place_of(nullptr);
  if (place == kMaxExports ||
      !succeeded(cudaIpcGetMemHandle(&page.sources[place].handle, buffer->allocation.base)))
    return 0;
  page.sources[place].base = reinterpret_cast<std::uintptr_t>(buffer->allocation.base);
  listed_[place] = buffer;
  const std::uint32_t serial = ++listings_ * kMaxExports + place;
  shared_word(page.exports[place].serial) = serial;
  ++shared_word(page.changes);
  return serial;
}

bool Ledger::is_borrowed(Export& offered) const {
  for (int peer = 0; peer < kMaxLenders; ++peer) {
    if (shared_word(offered.borrowers[peer].epoch) != 0 && links_.holds_on(peer)) return true;
  }
  return false;
}

// Takes back the withdrawn buffers, or all. Returns whether any of them is still open in a peer.
bool Ledger::take_back(bool everything) {
  std::vector<std::shared_ptr<Lendable>> returned;  // freed after the mutex is released
  const std::scoped_lock lock(mutex_);
  bool awaited = false;
  for (std::uint32_t place = 0; place < kMaxExports; ++place) {
    if (!listed_[place] || !(everything || listed_[place]->withdrawn)) continue;
    Export& offered = own_page().exports[place];
    if (shared_word(offered.serial).exchange(0) != 0) ++shared_word(own_page().changes);
    if (is_borrowed(offered)) {
      awaited = true;
    } else {
      returned.push_back(std::move(listed_[place]));
    }
  }
  return awaited;
}

// ---- As a borrower ----

std::uint64_t Ledger::lenders_changes() const {
  std::uint64_t changes = 0;
  for (const Lender& lender : lenders_) changes += shared_word(Page::in(lender.page).changes);
  return changes;
}

bool Ledger::has_news() const { return connected_ && lenders_changes() != changes_seen_; }

void Ledger::close(Lender& lender, std::uint32_t place) {
  if (std::exchange(lender.imports[place], {}).memory) --open_count_;
  shared_word(Page::in(lender.page).exports[place].borrowers[rank_].epoch) = 0;
}

// Calls on a buffer that will not open stay staged.
void Ledger::open(Lender& lender, std::uint32_t place) {
  Page& page = Page::in(lender.page);
  Export::Borrower& borrower = page.exports[place].borrowers[rank_];
  Import& import = lender.imports[place];
  shared_word(borrower.epoch) = kOpening;
  import.serial = shared_word(page.exports[place].serial);
  try {
    if (import.serial != 0) import.memory = open_memory(page.sources[place].handle);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): see above
  }
  if (import.memory) {
    ++open_count_;
    shared_word(borrower.shift) =
        reinterpret_cast<std::uintptr_t>(import.memory.get()) - page.sources[place].base;
  }
  shared_word(borrower.epoch) = import.memory ? epoch_ + 1 : 0;
}

// A lender's old buffers are closed first, as a new one may have the address of any of them.
void Ledger::follow(Lender& lender) {
  const auto has_changed = [&](std::uint32_t place) {
    return lender.imports[place].serial != shared_word(Page::in(lender.page).exports[place].serial);
  };
  for (std::uint32_t place = 0; place < kMaxExports; ++place) {
    if (has_changed(place)) close(lender, place);
  }
  for (std::uint32_t place = 0; place < kMaxExports; ++place) {
    if (has_changed(place) && !lender.imports[place].memory) open(lender, place);
  }
}

// ---- Both ----

bool Ledger::has_work() const {
  const std::scoped_lock lock(mutex_);
  return has_news() ||
         std::ranges::any_of(listed_, [](const auto& buffer) { return buffer && buffer->withdrawn; });
}

void Ledger::tend() {
  take_back(false);
  const std::uint64_t changes = lenders_changes();
  for (Lender& lender : lenders_) follow(lender);
  ++epoch_;
  changes_seen_ = changes;
}

bool Ledger::release() {
  for (Lender& lender : lenders_) {
    for (std::uint32_t place = 0; place < kMaxExports; ++place) close(lender, place);
  }
  lenders_.clear();
  return !take_back(true);
}

}  // namespace tutti::cuda
