#include "tests/random/rank.hpp"

#include <fmt/format.h>

#include <cstdlib>
#include <deque>
#include <mutex>
#include <set>
#include <span>

#include "tests/random/gpu.hpp"

namespace tutti::random_programs {
namespace {

using faults::require;

void write(Report::Text& text, const std::string& words) {
  *fmt::format_to_n(text.data(), text.size() - 1, "{}", words).out = '\0';
}

void write_once(Report::Text& text, const std::string& words) {
  if (text[0] == '\0') write(text, words);
}

void require_begun(tuttiResult_t result) { require(result == tuttiInProgress ? tuttiSuccess : result); }

// Waits for what a communicator with config.blocking = 0 has in progress, and throws if it has failed.
void require_ended(tuttiComm_t comm) {
  tuttiResult_t state = tuttiInProgress;
  while (require(tuttiCommGetAsyncError(comm, &state)), state == tuttiInProgress)
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  require(state);
}

// What a rank's threads share.
struct Rank {
  const Run& run;
  const Program& program;
  int number;
  std::vector<tuttiComm_t> comms = std::vector<tuttiComm_t>(program.comms.size());  // NULL if not a member
  std::vector<std::byte*> memory = std::vector<std::byte*>(program.buffers.size());
  std::vector<tuttiStream_t> streams = std::vector<tuttiStream_t>(program.threads());
  std::atomic<bool> failed = false;  // orders nothing; it only stops the other threads
  int meetings = 0;

  void set_up() {
    // What tuttiMemAlloc gives depends on whether the thread has a GPU yet.
    allocate(false);
    if (program.gpus > 0) {
      gpu::make_current(number % program.gpus);
      std::ranges::generate(streams, gpu::new_stream);
      allocate(true);
    }
    if (number == 0) run.id.make();
    // No kernel may wait while another rank allocates, and no call may fail while another rank still splits.
    for (int split = 0; split <= program.comms.back().split; ++split) {
      meet();
      split == 0 ? init() : take_part_in(split);
    }
    register_buffers();
    meet();
  }

  void free_host_memory() {
    for (std::size_t index = 0; index < memory.size(); ++index) {
      const Memory kind = program.buffers[index].memory;
      if (kind == Memory::mem_alloc) require(tuttiMemFree(memory[index]));
      if (kind == Memory::malloc || kind == Memory::registered) std::free(memory[index]);
    }
  }

 private:
  void meet() {
    const int all = ++meetings * program.ranks;
    ++run.progress->arrivals;
    faults::eventually([&] { return run.progress->arrivals >= all; });
  }

  void allocate(bool on_gpu) {
    for (int index = 0; index < std::ssize(memory); ++index) {
      const Buffer& buffer = program.buffers[index];
      if (buffer.rank != number || (buffer.memory >= Memory::device) != on_gpu) continue;
      void* start = nullptr;
      if (buffer.memory == Memory::mem_alloc || buffer.memory == Memory::gpu_mem_alloc) {
        require(tuttiMemAlloc(&start, buffer.bytes));
      } else {
        start = on_gpu ? gpu::allocate(buffer.memory, buffer.bytes) : std::malloc(buffer.bytes);
      }
      memory[index] = static_cast<std::byte*>(start);
      const Bytes& contents = run.reference.initial(index);
      if (on_gpu) {
        gpu::copy(start, contents.data(), buffer.bytes, streams[0]);
      } else {
        std::ranges::copy(contents, memory[index]);
      }
    }
  }

  [[nodiscard]] tuttiConfig_t config_of(const Comm& comm) const {
    tuttiConfig_t config = TUTTI_CONFIG_INITIALIZER;
    config.blocking = program.blocking[comm.thread] ? 1 : 0;
    config.algorithm = comm.algorithm;
    config.timeoutMs = run.timeout_ms;
    return config;
  }

  void init() {
    static std::mutex host_mutex;
    tuttiConfig_t config = config_of(program.comms[0]);
    const tuttiUniqueId id = run.id.get();
    // The setting is read at once, and the wait for the others comes at the group's end.
    require(tuttiGroupStart());
    {
      const std::lock_guard lock(host_mutex);
      require(tuttiSetDefault("TUTTI_HOSTID", program.hosts.substr(number, 1).c_str()));
      require_begun(tuttiCommInitRankConfig(comms.data(), program.ranks, id, number, &config));
    }
    require_begun(tuttiGroupEnd());
    require_ended(comms[0]);
  }

  void take_part_in(int split) {
    const Comm* own = &*std::ranges::find(program.comms, split, &Comm::split);
    tuttiComm_t parent = comms[own->parent];
    if (!parent) return;
    int color = TUTTI_SPLIT_NOCOLOR;
    int key = 0;
    for (int index = 0; index < std::ssize(comms); ++index) {
      const Comm& comm = program.comms[index];
      const auto place = std::ranges::find(comm.members, number);
      if (comm.split == split && place != comm.members.end())
        std::tie(own, color, key) = std::tuple(&comm, index, place - comm.members.begin());
    }
    tuttiConfig_t config = config_of(*own);
    tuttiComm_t child = nullptr;
    require_begun(tuttiCommSplit(parent, color, key, &child, &config));
    require_ended(parent);
    if (color != TUTTI_SPLIT_NOCOLOR) require_ended(comms[color] = child);
  }

  void register_buffers() {
    for (std::size_t index = 0; index < memory.size(); ++index) {
      const Buffer& buffer = program.buffers[index];
      if (buffer.rank != number || buffer.memory != Memory::registered) continue;
      for (tuttiComm_t comm : comms) {
        void* handle = nullptr;
        if (comm) require(tuttiCommRegister(comm, memory[index], buffer.bytes, &handle));
      }
    }
  }
};

// Makes one thread's calls, and checks each result as soon as the library has reported success.
class Thread {
 public:
  Thread(Rank& rank, int number)
      : rank_(rank),
        program_(rank.program),
        number_(number),
        stream_(rank.streams[number]),
        report_(rank.run.progress->reports.at(rank.number).at(number)) {}

  void run() {
    attempt([&] {
      if (program_.gpus > 0) gpu::make_current(rank_.number % program_.gpus);
      for (const Step& step : program_.steps[rank_.number][number_]) {
        if (!rank_.failed) issue(step);
        for (; !rank_.failed && step.then_waits && !pending_.empty(); pending_.pop_front())
          await(pending_.front());
      }
    });
    // The first communicator goes last, as deadlocks are found only while one has a rank of each process.
    for (int comm = static_cast<int>(program_.comms.size()) - 1; comm >= 0; --comm) {
      if (program_.comms[comm].thread != number_ || !rank_.comms[comm]) continue;
      write(report_.doing, fmt::format("the destroy of comm {}", comm));
      attempt([&] { require(tuttiCommDestroy(std::exchange(rank_.comms[comm], nullptr))); });
    }
    // Destroys that succeeded vouch for all calls. After an error, only a request still has a result.
    for (const Pending& pending : pending_) {
      const bool has_result = pending.step->form == Step::Form::background &&
                              std::ranges::none_of(pending.step->calls, &Call::on_gpu);
      if (!rank_.failed || has_result) attempt([&] { await(pending); });
    }
    attempt([&] { check_all_buffers(); });
    write(report_.doing, "");
  }

 private:
  struct Pending {
    const Step* step;
    std::shared_ptr<tuttiRequest> request;
  };

  void attempt(const std::function<void()>& body) {
    try {
      body();
    } catch (const Error& error) {
      rank_.failed = true;
      write_once(report_.first_error, fmt::format("in {}: {}", report_.doing.data(), error.what()));
      const tuttiResult_t code = error.code();
      if (code != tuttiInvalidUsage && code != tuttiRemoteError && code != tuttiInvalidArgument)
        write_once(report_.fault, fmt::format("{}: {}", tuttiGetErrorString(code), error.what()));
    }
  }

  void issue(const Step& step) {
    if (step.calls.empty()) return;
    std::this_thread::sleep_for(std::chrono::microseconds(step.late_microseconds));
    write(report_.doing, describe(step.calls.front()));
    tuttiRequest_t request = nullptr;
    const auto require_accepted = program_.blocking[number_] ? require : require_begun;
    if (step.form != Step::Form::call) require(tuttiGroupStart());
    for (const Call& call : step.calls) {
      if (call.output_range().bytes > 0) last_writers_[call.output] = &call;
      const tuttiResult_t result = make(call);
      // The end of a group returns the error of any call in it.
      if (step.form == Step::Form::call) require_accepted(result);
    }
    if (step.form == Step::Form::group) require_accepted(tuttiGroupEnd());
    if (step.form == Step::Form::background) require(tuttiGroupEndAsync(&request, step.seconds));
    if (!program_.outlasts_return(step, number_)) return check(step);
    pending_.push_back({&step, {request, tuttiRequestFree}});
  }

  [[nodiscard]] std::byte* address(int buffer, Range range) const {
    return buffer == kNone ? nullptr : rank_.memory[buffer] + program_.buffers[buffer].offset + range.offset;
  }

  tuttiResult_t make(const Call& call) {
    const std::byte* in = address(call.input, call.input_range());
    std::byte* out = address(call.output, call.output_range());
    tuttiComm_t comm = rank_.comms[call.comm];
    const auto [kind, type, op, peer, tag, count, counts] = call.signature();
    if (tag != kNone) {
      return kind == Kind::send ? tuttiSendTagged(in, count, type, peer, tag, comm)
                                : tuttiRecvTagged(out, count, type, peer, tag, &sources_[&call], comm);
    }
    // clang-format off
    switch (kind) {
      case Kind::broadcast:        return tuttiBroadcast(in, out, count, type, peer, comm, stream_);
      case Kind::scatter:          return tuttiScatter(in, out, count, type, peer, comm, stream_);
      case Kind::gather:           return tuttiGather(in, out, count, type, peer, comm, stream_);
      case Kind::reduce:           return tuttiReduce(in, out, count, type, op, peer, comm, stream_);
      case Kind::all_gather:       return tuttiAllGather(in, out, count, type, comm, stream_);
      case Kind::all_reduce:       return tuttiAllReduce(in, out, count, type, op, comm, stream_);
      case Kind::reduce_scatter:   return tuttiReduceScatter(in, out, count, type, op, comm, stream_);
      case Kind::all_to_all:       return tuttiAlltoAll(in, out, count, type, comm, stream_);
      case Kind::all_gather_v:     return tuttiAllGatherV(in, out, counts.data(), type, comm, stream_);
      case Kind::reduce_scatter_v: return tuttiReduceScatterV(in, out, counts.data(), type, op, comm, stream_);
      case Kind::all_to_all_v:     return tuttiAlltoAllV(in, call.send_counts.data(), out,
                                                         call.recv_counts.data(), type, comm, stream_);
      case Kind::send:             return tuttiSend(in, count, type, peer, comm, stream_);
      case Kind::recv:             return tuttiRecv(out, count, type, peer, comm, stream_);
      default:                     return tuttiBarrier(comm);
    }
    // clang-format on
  }

  void await(const Pending& pending) {
    const Step& step = *pending.step;
    write(report_.doing, "the wait for " + describe(step.calls.front()));
    require(tuttiRequestWait(pending.request.get(), -1));
    const bool needs_polling = step.form != Step::Form::background && !program_.blocking[number_];
    for (const Call& call : step.calls) {
      if (call.on_gpu) gpu::synchronize(stream_);
      if (rank_.comms[call.comm] && (call.on_gpu || needs_polling)) require_ended(rank_.comms[call.comm]);
    }
    check(step);
  }

  void check(const Step& step) {
    for (const Call& call : step.calls) {
      const int source = call.is_from_any_rank() ? sources_[&call] : kNone;
      const Bytes* result = rank_.run.reference.result(call, source);
      if (!result) {
        write_once(report_.fault, describe(call) + " succeeded, but needs a call that differs or is missing");
      } else if (call.output_range().bytes > 0 && last_writers_[call.output] == &call) {
        compare(call.output, *result, "after " + describe(call));
        confirmed_[&call] = result;
      }
      if (call.is_from_any_rank() && !senders_.emplace(call.tag, source).second)
        write_once(report_.fault, describe(call) + " names a sender twice");
    }
  }

  // A call that has ended, or that does not write to a buffer, must leave it alone.
  void check_all_buffers() {
    write(report_.doing, "the last check");
    for (int index = 0; index < std::ssize(program_.buffers); ++index) {
      if (program_.buffers[index].rank != rank_.number || program_.buffers[index].thread != number_) continue;
      const Call* writer = last_writers_[index];
      const Bytes* contents = writer ? confirmed_[writer] : &rank_.run.reference.initial(index);
      if (contents) compare(index, *contents, "after the destroy");
    }
  }

  void compare(int buffer, const Bytes& expected, const std::string& when) {
    std::span<const std::byte> actual(rank_.memory[buffer], expected.size());
    Bytes copy;
    if (program_.buffers[buffer].memory >= Memory::device) {
      copy.resize(expected.size());
      gpu::copy(copy.data(), actual.data(), copy.size(), stream_);
      actual = copy;
    }
    if (std::memcmp(actual.data(), expected.data(), expected.size()) == 0) return;
    const auto [is, should] = std::ranges::mismatch(actual, expected);
    write_once(report_.fault, fmt::format("wrong data {}: byte {} of b{} is {:#x}, not {:#x}", when,
                                          is - (actual.begin() +
                                                static_cast<std::ptrdiff_t>(program_.buffers[buffer].offset)),
                                          buffer, std::to_integer<int>(*is), std::to_integer<int>(*should)));
  }

  Rank& rank_;
  const Program& program_;
  const int number_;
  tuttiStream_t stream_;
  Report& report_;
  std::deque<Pending> pending_;
  std::map<int, const Call*> last_writers_;        // by buffer, of the calls issued so far
  std::map<const Call*, const Bytes*> confirmed_;  // the results that have been checked
  std::map<const Call*, int> sources_;             // of tagged receives
  std::set<std::pair<int, int>> senders_;          // tag and source, of receives from any rank
};

}  // namespace

void run_rank(const Run& run, int rank) {
  Rank own{run, run.program, rank};
  Report& report = run.progress->reports.at(rank)[0];
  write(report.doing, "the setup");
  try {
    own.set_up();
  } catch (const Error& error) {
    write(report.first_error, fmt::format("in the setup: {}", error.what()));
    run.progress->setup_failed = true;
    return;
  }
  {
    std::vector<std::jthread> others;
    for (int thread = 1; thread < run.program.threads(); ++thread)
      others.emplace_back([&own, thread] { Thread(own, thread).run(); });
    Thread(own, 0).run();
  }
  own.free_host_memory();
}

}  // namespace tutti::random_programs
