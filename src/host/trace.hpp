// One rank's timeline of calls, steps and waits, in the Trace Event format that Perfetto opens.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "src/host/task.hpp"

namespace tutti::host {

class Trace {
 public:
  // All ranks may name the same file. `id` distinguishes this rank from all others in it.
  Trace(const std::string& path, int id, int ranks, const std::string& title);
  ~Trace() { flush(); }

  // The thread that advances tasks calls these three: before each pass over a task, after each attempt at a
  // step, and at the task's end.
  void resume(const Task& task);
  void tried(const Task& task, const Task::Cursor& cursor, const Step& step, bool ran);
  void finish(const Task& task);

  // Any thread may call these two.
  void enqueued(const Call& call);
  void flush() noexcept;

 private:
  enum class What : std::uint8_t { call, step, wait, enqueue };
  struct Span {
    What what;
    int track;
    std::int64_t begin;  // nanoseconds
    std::int64_t end;
    Call call;
    const Algorithm* algorithm = nullptr;
    bool reduces = false;
    std::uint64_t tile = 0;
    int from = -1;  // the first peer on each side; a wait has the awaited one here
    int to = -1;
  };
  // The start times of a track's call and wait in progress, or 0.
  struct Open {
    std::int64_t call = 0;
    std::int64_t wait = 0;
    int awaited = -1;
  };

  void add(const Span& span);
  [[nodiscard]] std::string event_of(const Span& span) const;

  const std::string path_;
  const int id_;
  const int ranks_;
  std::int64_t mark_ = 0;  // when the latest try ended
  std::map<int, Open> open_;

  std::mutex mutex_;
  std::vector<Span> spans_;
  std::map<int, bool> named_;
  // The file may be slow or locked, so the control thread must not write it. This is last, as it uses the
  // rest.
  std::jthread writer_;
};

}  // namespace tutti::host
