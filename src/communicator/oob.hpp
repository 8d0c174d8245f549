#pragma once

#include <cstdint>

#include "src/communicator/communicator.hpp"
#include "transport/oob.hpp"

namespace tutti {

// Offers a communicator's host path to the layers that set themselves up over it, out of band.
class CommunicatorOob final : public Oob {
 public:
  explicit CommunicatorOob(Communicator& communicator) : communicator_(communicator) {}

  [[nodiscard]] int rank() const override { return communicator_.rank(); }
  [[nodiscard]] int ranks() const override { return communicator_.ranks(); }
  [[nodiscard]] bool shares_host(int peer) const override { return communicator_.table().is_local(peer); }
  std::unique_ptr<ProxyLinks> proxy_links() override;
  void log(std::string_view text, bool routine) override {
    if (!routine || communicator_.settings().debug) tutti::log(communicator_.settings(), text);
  }
  std::vector<Descriptor> share(const Descriptor& mine) override;
  void all_gather_bytes(std::span<const std::byte> mine, std::span<std::byte> all) override;

 private:
  Communicator& communicator_;
  std::uint32_t number_ = 1U << 31;  // apart from the user's calls, which start at 1
};

}  // namespace tutti
