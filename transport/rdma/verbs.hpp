// libibverbs, loaded at run time, and owners for what it makes.
#pragma once

#include <infiniband/verbs.h>

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "transport/rdma/choice.hpp"
#include "transport/registration_cache.hpp"

namespace tutti::rdma {

// Throws tuttiInvalidUsage if the library is not installed.
void* find_verb(const char* name);
#define TUTTI_VERB(name) (reinterpret_cast<decltype(&::name)>(::tutti::rdma::find_verb(#name)))

template <typename Object>
using Owned = std::unique_ptr<Object, int (*)(Object*)>;

// Throws for errno, with the need, the limit and the remedy if the memlock limit is the cause.
[[noreturn]] void refuse(std::string_view action, std::size_t bytes_to_pin = 0);

// Calls `make`, which sets errno if it gives null.
template <typename Object, typename Make>
Owned<Object> own(const Make& make, int (*destroy)(Object*), std::string_view action,
                  std::size_t bytes_to_pin = 0) {
  Object* object = make();
  if (!object) refuse(action, bytes_to_pin);
  return {object, destroy};
}

class Device final : public MemoryDomain {
 public:
  explicit Device(const std::string& name);

  [[nodiscard]] ibv_context* context() const { return context_.get(); }
  [[nodiscard]] ibv_pd* domain() const { return domain_.get(); }
  [[nodiscard]] Owned<ibv_mr> pin(std::span<std::byte> memory, int remote_access) const;
  // The handle is an ibv_mr that peers may read.
  [[nodiscard]] std::shared_ptr<void> register_memory(std::span<std::byte> memory) const override {
    return pin(memory, IBV_ACCESS_REMOTE_READ);
  }

 private:
  Owned<ibv_context> context_;
  Owned<ibv_pd> domain_;
};

// Every GID of every active InfiniBand or RoCE port. Throws if there is none.
std::vector<Gid> list_gids();

}  // namespace tutti::rdma
