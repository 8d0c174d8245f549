#pragma once

#include "transport/shm/receiving_end.hpp"
#include "transport/shm/sending_end.hpp"

namespace tutti::shm {

// A link over shared memory. It is defined in a header, so that the fast path can inline its calls.
class SharedLink final : public Link {
 public:
  SharedLink(End sending, std::shared_ptr<Pool> pool, std::optional<CopyMethod> forced_copy, int local_ranks,
             ReceivingEnd receiving, std::unique_ptr<SwapBuffers> swap_buffers)
      : swap_buffers_(std::move(swap_buffers)),
        sending_(std::move(sending), std::move(pool), swap_buffers_.get(), forced_copy, local_ranks),
        receiving_(std::move(receiving)) {}

  [[nodiscard]] const char* name() const override { return "shm"; }
  std::byte* reserve(std::size_t bytes) override { return sending_.reserve(bytes); }
  bool commit(const Call& call) override {
    sending_.commit(call);
    receiving_.keeps_up();
    return flush();
  }
  bool commit_from(const Call& call, const std::byte* source, bool stable) override {
    Multicast alone;
    return commit_multicast(call, source, stable, alone);
  }
  [[gnu::always_inline]] bool commit_multicast(const Call& call, const std::byte* source, bool stable,
                                               Multicast& multicast) override {
    sending_.commit_from(call, source, stable, multicast);
    receiving_.keeps_up();
    return flush();
  }
  bool flush() override { return sending_.flush(); }
  [[gnu::always_inline]] Message peek(const RecvTarget& target) override { return receiving_.peek(target); }
  void release() override { receiving_.release(); }
  void add_waits(Waits& /*waits*/, bool /*receiving*/) override {}  // the peer rings the doorbell

 private:
  std::unique_ptr<SwapBuffers> swap_buffers_;  // both ends point to these
  SendingEnd sending_;
  ReceivingEnd receiving_;
};

}  // namespace tutti::shm
