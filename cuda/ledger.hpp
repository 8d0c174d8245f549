// Lets ranks in different processes of a host open each other's buffers, with no collective call.
//
// Each rank has a page that its peers map. It lists a buffer there when a call would first lend it. Each peer
// opens the buffer when it next can, and writes its own address beside it, where the rank's kernel looks. A
// buffer that is withdrawn keeps its place, and its memory, until no peer has it open.
#pragma once

#include <array>
#include <atomic>
#include <mutex>
#include <optional>
#include <vector>

#include "cuda/lendable.hpp"
#include "cuda/records.hpp"
#include "transport/cuda_ipc/links.hpp"

namespace tutti::cuda {

class Ledger {
 public:
  explicit Ledger(const Links& links) : links_(links) {}

  // Called by all ranks together, if at all. Returns the exports as the GPU addresses them.
  const Export* connect(Colleagues& colleagues, std::span<const Peer> peers);

  // With the rank's GPU current. 0 if the buffer cannot be listed.
  std::uint32_t serial_of(const std::shared_ptr<Lendable>& buffer);
  // Grows whenever tend() has run.
  [[nodiscard]] std::uint32_t epoch() const { return epoch_; }
  // Whether a peer has listed or withdrawn a buffer since then.
  [[nodiscard]] bool has_news() const;

  // The rest is for one thread. Opening and closing may wait for the GPU, as freeing does, so tend() and
  // release() are called only while no kernel is running, and with the rank's GPU current.
  [[nodiscard]] bool has_work() const;
  [[nodiscard]] bool borrows() const { return open_count_ > 0; }
  void tend();
  // Closes and withdraws everything. Returns whether the peers have let go too.
  bool release();

 private:
  struct Page;
  struct Import {
    std::uint64_t serial = 0;
    OpenedMemory memory;
  };
  struct Lender {
    Mapping page;
    std::array<Import, kMaxExports> imports{};
  };

  [[nodiscard]] Page& own_page() const;
  [[nodiscard]] std::uint64_t lenders_changes() const;
  [[nodiscard]] bool is_borrowed(Export& offered) const;
  bool take_back(bool everything);
  void close(Lender& lender, std::uint32_t place);
  void open(Lender& lender, std::uint32_t place);
  void follow(Lender& lender);

  const Links& links_;
  std::atomic<bool> connected_{false};  // publishes the next three
  int rank_ = 0;
  std::optional<PinnedMemory> page_;
  std::vector<Lender> lenders_;

  std::atomic<std::uint32_t> epoch_{0};         // follows what was written on the peers' pages
  std::atomic<std::uint64_t> changes_seen_{0};  // follows the epoch
  int open_count_ = 0;

  mutable std::mutex mutex_;
  std::array<std::shared_ptr<Lendable>, kMaxExports> listed_;
  std::uint32_t listings_ = 0;
};

}  // namespace tutti::cuda
