#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <optional>

namespace tutti {

// Raises the value, and returns false if it was that high already.
template <typename Value>
bool raise_to(std::atomic<Value>& value, Value least) {
  for (Value seen = value.load(); seen < least;) {
    if (value.compare_exchange_weak(seen, least)) return true;
  }
  return false;
}

// A versioned record in shared memory. It has no lock, which a process that stops or dies could keep. Each
// word carries its version and only ever rises, so several ranks may store at once, and none can set it back.
template <typename Record>
class SharedRecord {
 public:
  struct Versioned {
    std::uint32_t version = 0;
    Record record{};
  };

  // All who store one version must store the same bytes.
  void store(std::uint32_t version, const Record& record) {
    Halves halves{};
    std::memcpy(halves.data(), &record, sizeof record);
    for (std::size_t i = 0; i < kWords; ++i) raise_to(words_[i], std::uint64_t{version} << 32 | halves[i]);
  }

  // The result is empty in the midst of a store. Zeroed memory reads as a default Record of version 0.
  [[nodiscard]] std::optional<Versioned> load() const {
    Versioned result{static_cast<std::uint32_t>(words_[0].load() >> 32)};
    if (result.version == 0) return result;
    Halves halves;
    for (std::size_t i = 0; i < kWords; ++i) {
      const std::uint64_t word = words_[i].load();
      if (word >> 32 != result.version) return std::nullopt;
      halves[i] = static_cast<std::uint32_t>(word);
    }
    std::memcpy(static_cast<void*>(&result.record), halves.data(), sizeof(Record));
    return result;
  }

 private:
  static constexpr std::size_t kWords = (sizeof(Record) + 3) / 4;
  using Halves = std::array<std::uint32_t, kWords>;

  std::array<std::atomic<std::uint64_t>, kWords> words_;  // sequentially consistent
};

}  // namespace tutti
