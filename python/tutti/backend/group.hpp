// One rank's part in a process group: its communicators, from their start to their end.
#pragma once

#include "host_work.hpp"
#include "stream_work.hpp"

namespace tutti::pytorch {

class Group : public std::enable_shared_from_this<Group> {
 public:
  // Returns when all ranks have joined.
  static std::shared_ptr<Group> join(c10::intrusive_ptr<c10d::Store> store, std::shared_ptr<GroupLabel> label,
                                     int rank, Milliseconds timeout);
  std::shared_ptr<Group> shrink(const std::vector<int>& excluded, int flags, Milliseconds timeout);

  // The first call joins the ranks' GPUs.
  std::shared_ptr<Gpu> connect(at::Device device);
  // The result is null until then.
  [[nodiscard]] std::shared_ptr<Gpu> gpu() const;

  [[nodiscard]] Milliseconds timeout() const { return timeout_; }
  void set_timeout(Milliseconds timeout);

  // Completes the collectives and sends, waits until they have arrived, and ends the group. A peer may first
  // need this process to leave another group. So if the calls take long, the group is only ended later, by
  // the shutdown of the process's last group or at exit.
  void shutdown();
  void abort();
  // Ends all groups. The process may be ending because of an error, so this waits only for what it has sent
  // to arrive, and for the futures' callbacks.
  static void leave_all();

  const c10::intrusive_ptr<c10d::Store> store;
  const std::shared_ptr<GroupLabel> label;
  const int rank;
  const std::shared_ptr<HostQueue> host;

  Group(c10::intrusive_ptr<c10d::Store> its_store, std::shared_ptr<GroupLabel> its_label, int its_rank,
        std::unique_ptr<Communicator> communicator, Milliseconds timeout);

 private:
  std::shared_ptr<Group> enlist();
  [[nodiscard]] bool is_open() const;
  void finish();
  void close_gpu() const;
  void close_host() const;

  std::atomic<Milliseconds> timeout_;
  std::atomic<bool> is_shutting_down_ = false;
  std::mutex connecting_;
  mutable std::mutex mutex_;
  std::shared_ptr<Gpu> gpu_;
  int shrinks_ = 0;
};

}  // namespace tutti::pytorch
