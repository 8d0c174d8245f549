#pragma once

#include <functional>
#include <mutex>

#include "src/health/status_table.hpp"

namespace tutti {

// One rank's side of the status table: the protocols speak to the other ranks by changing its status, and
// hear them by reading the table. Safe from any thread.
class OwnStatus {
 public:
  // `on_change` runs after each change that other hosts should hear of soon.
  OwnStatus(const StatusTable& table, int rank, std::function<void()> on_change)
      : table_(table), rank_(rank), on_change_(std::move(on_change)) {}

  [[nodiscard]] const StatusTable& table() const { return table_; }
  [[nodiscard]] int rank() const { return rank_; }

  [[nodiscard]] RankStatus get() const {
    const std::lock_guard lock(mutex_);
    return status_.record;
  }
  // Publishes the status if `change` has changed it.
  template <typename Change>
  void update(const Change& change) {
    const std::lock_guard lock(mutex_);
    const RankStatus before = status_.record;
    change(status_.record);
    static_assert(std::has_unique_object_representations_v<RankStatus>);
    if (std::memcmp(&before, &status_.record, sizeof before) == 0) return;
    ++status_.version;
    table_.publish(rank_, status_);
    on_change_();
  }
  void notify() const { on_change_(); }

 private:
  const StatusTable& table_;
  const int rank_;
  const std::function<void()> on_change_;
  mutable std::mutex mutex_;
  StatusTable::VersionedStatus status_;
};

}  // namespace tutti
