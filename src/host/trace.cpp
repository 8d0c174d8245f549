#include "src/host/trace.hpp"

#include <chrono>
#include <condition_variable>
#include <cstdio>

#include "src/host/trace_file.hpp"
#include "tutti/detail/os/thread.hpp"
#include "tutti/detail/os/timeouts.hpp"
#include "tutti/detail/os/write.hpp"
#include "tutti/detail/text/names.hpp"

namespace tutti::host {
namespace {

constexpr std::size_t kSpansPerFlush = 1 << 15;

// The tracks: collectives, one for each of their lanes, GPU calls, and then four for each peer.
constexpr int kGpuTrack = 1 + kMaxLanes;
constexpr int kFirstPairTrack = kGpuTrack + 1;

int track_of(const Call& call) {
  if (is_collective(call.kind)) return 0;
  return kFirstPairTrack + 4 * (call.root + 1) + 2 * call.tagged + (call.kind == Kind::send ? 0 : 1);
}

std::string name_of_track(int track) {
  if (track == 0) return "collectives";
  if (track < kGpuTrack) return fmt::format("lane {}", track - 1);
  if (track == kGpuTrack) return "GPU calls, as enqueued";
  const int pair = track - kFirstPairTrack;
  return fmt::format("{}{} {}", pair % 4 >= 2 ? "tagged " : "", pair % 2 == 0 ? "sends to" : "receives from",
                     pair < 4 ? "any rank" : fmt::format("rank {}", pair / 4 - 1));
}

// Traces use the wall clock, so that hosts line up as well as their clocks do.
std::int64_t wall_time() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

std::string microseconds(std::int64_t nanoseconds) {
  return fmt::format("{}.{:03}", nanoseconds / 1000, nanoseconds % 1000);
}

std::string name_event(std::string_view what, int id, int track, std::string_view name) {
  std::string escaped;
  for (const unsigned char letter : name) {
    const bool plain = letter >= ' ' && letter != '"' && letter != '\\';
    escaped += plain ? std::string(1, static_cast<char>(letter)) : fmt::format("\\u{:04x}", letter);
  }
  return fmt::format(R"({{"ph":"M","name":"{}_name","pid":{},"tid":{},"args":{{"name":"{}"}}}})", what, id,
                     track, escaped);
}

int first_peer(const Task& task, std::span<const Place> places, int repeat, int ranks) {
  const auto peer = std::ranges::find_if(places, [](const Place& each) { return each.where == Where::peer; });
  return peer == places.end() ? -1 : task.schedule->rank_at(peer->at(repeat, 0, ranks));
}

}  // namespace

Trace::Trace(const std::string& path, int id, int ranks, const std::string& title)
    : path_(path), id_(id), ranks_(ranks) {
  add_to_trace_file(path, name_event("process", id, 0, title));
  writer_ = start_thread([this](const std::stop_token& stop) {
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any never;
    while (!never.wait_for(lock, stop, timeouts::kTraceFlush, [&] { return stop.stop_requested(); })) flush();
  });
}

void Trace::resume(const Task& task) {
  mark_ = wall_time();
  std::int64_t& begin = open_[track_of(task.call)].call;
  if (begin == 0) begin = mark_;
}

void Trace::tried(const Task& task, const Task::Cursor& cursor, const Step& step, bool ran) {
  const int track = is_collective(task.call.kind) ? 1 + static_cast<int>(&cursor - task.cursors.data())
                                                  : track_of(task.call);
  const std::int64_t begin = std::exchange(mark_, wall_time());
  Open& open = open_[track];
  if (open.wait != 0 && (ran || open.awaited != cursor.awaited))
    add({.what = What::wait,
         .track = track,
         .begin = std::exchange(open.wait, 0),
         .end = begin,
         .call = task.call,
         .from = open.awaited});
  if (ran) {
    add({What::step, track, begin, mark_, task.call, nullptr,
         step.source_count > 1 || step.sources[0].count > 1, cursor.tile,
         first_peer(task, {step.sources, step.source_count}, cursor.repeat, ranks_),
         first_peer(task, {step.destinations, step.destination_count}, cursor.repeat, ranks_)});
  } else if (open.wait == 0) {
    open.wait = begin;
    open.awaited = cursor.awaited;
  }
}

// Tagged transfers may overlap on one track. Each is then drawn from the end of the one before.
void Trace::finish(const Task& task) {
  const int track = track_of(task.call);
  add({What::call, track, std::exchange(open_[track].call, 0), wall_time(), task.call, task.algorithm});
}

void Trace::enqueued(const Call& call) {
  const std::int64_t now = wall_time();
  add({What::enqueue, kGpuTrack, now, now, call});
}

void Trace::add(const Span& span) {
  std::unique_lock lock(mutex_);
  spans_.push_back(span);
  const bool full = spans_.size() >= kSpansPerFlush;
  lock.unlock();
  if (full) flush();
}

std::string Trace::event_of(const Span& span) const {
  const Call& call = span.call;
  std::string name = fmt::format("wait for rank {}", span.from);
  std::string details = fmt::format(R"("call":{})", call.number);
  if (span.what == What::step) {
    name = span.from >= 0 ? "recv, " : "";
    name += span.reduces ? "reduce" : "copy";
    if (span.to >= 0) name += ", send";
    details += fmt::format(R"(,"tile":{})", span.tile);
    if (span.from >= 0) details += fmt::format(R"(,"from":{})", span.from);
    if (span.to >= 0) details += fmt::format(R"(,"to":{})", span.to);
  } else if (span.what != What::wait) {
    name = call.op == Operator::barrier ? "barrier" : name_of(call.kind);
    if (call.tagged != 0) details = fmt::format(R"("tag":{})", tag_of(call));
    details += fmt::format(R"(,"count":{},"type":"{}")", call.count, name_of(call.type));
    if (span.algorithm) details += fmt::format(R"(,"algorithm":"{}")", span.algorithm->name);
  }
  constexpr std::array kCategories = {"call", "step", "wait", "enqueue"};
  return fmt::format(
      R"({{"ph":"X","cat":"{}","name":"{}","pid":{},"tid":{},"ts":{},"dur":{},"args":{{{}}}}})",
      kCategories.at(static_cast<std::size_t>(span.what)), name, id_, span.track, microseconds(span.begin),
      microseconds(std::max<std::int64_t>(span.end - span.begin, 0)), details);
}

void Trace::flush() noexcept try {
  const std::lock_guard lock(mutex_);
  std::string events;
  for (const Span& span : std::exchange(spans_, {})) {
    if (!events.empty()) events += ",\n";
    if (!std::exchange(named_[span.track], true))
      events += name_event("thread", id_, span.track, name_of_track(span.track)) + ",\n";
    events += event_of(span);
  }
  if (!events.empty()) add_to_trace_file(path_, events);
} catch (const std::exception& error) {
  print_to_stderr(error.what());
}

}  // namespace tutti::host
