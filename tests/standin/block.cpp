#include "tests/standin/block.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>

#include "tests/standin/fiber.hpp"
#include "tests/standin/sanitizers.hpp"

namespace tutti::standin {
namespace {

enum class State : std::uint8_t { runnable, spinning, at_barrier, ended };

struct Barrier {
  Vote kind = Vote::none;
  const char* file = "";
  int line = 0;
  int threads = 0;
  int arrived = 0;
  int votes = 0;
  bool outcome = false;
  unsigned openings = 0;
  std::array<std::uint64_t, 2> order{};  // see Block::life_order
};

struct Thread {
  Fiber* fiber = nullptr;
  Block* block = nullptr;
  Position position{};
  State state = State::ended;
  const Barrier* barrier = nullptr;  // the last that it came to
  const void* polled = nullptr;
  int polls = 0;
};

Thread* running = nullptr;
bool progressed = false;
std::uint64_t shuffle_state = 0;
std::atomic<std::int64_t> spin_count{0};  // has one writer, and orders nothing

}  // namespace

struct Block {
  const Work* work = nullptr;
  std::vector<Thread*> threads;  // the first work->threads of them are in use
  std::vector<Thread*> order;
  int ended = 0;

  std::array<Barrier, 16> barriers{};

  // Addresses that carry ThreadSanitizer's ordering. Each alternates between two, or a slow thread would
  // pick up what a fast one released one round later.
  std::array<std::uint64_t, 2> life_order{};
  unsigned lives = 0;

  struct Variable {
    const void* key;
    std::byte* storage;
  };
  std::vector<Variable> variables;
  std::size_t shared_used = 0;
  alignas(64) std::array<std::byte, shared_bytes_per_block> shared{};
};

namespace {

using SpareBlocks = std::vector<Block*>;

void suspend(State state) {
  running->state = state;
  running->polls = 0;
  running->fiber->suspend();
}

[[noreturn]] void thread_body() {
  for (;;) {
    Block& block = *running->block;
    sanitizers::acquire(&block.life_order[block.lives % 2]);
    block.work->kernel->body(block.work->arguments.data());
    sanitizers::release(&block.life_order[(block.lives + 1) % 2]);
    sanitizers::release(block.work);
    ++block.ended;
    progressed = true;
    suspend(State::ended);
  }
}

std::string name_of(const Block& block) {
  return fmt::format("{} on device {}, block {}", block.work->what, block.work->device,
                     block.threads[0]->position.block);
}

// Opens the barrier if no more threads can come to it.
bool try_to_open(Block& block, Barrier& barrier) {
  if (barrier.arrived == 0) return false;
  if (barrier.arrived < barrier.threads) {
    if (barrier.arrived + block.ended < block.work->threads) return false;
    fault(fmt::format("{}: divergent barrier: {} threads wait at {}:{}, but {} have returned", name_of(block),
                      barrier.arrived, barrier.file, barrier.line, block.ended));
  }
  barrier.outcome = barrier.kind == Vote::all ? barrier.votes == barrier.arrived : barrier.votes > 0;
  barrier.arrived = barrier.votes = 0;
  ++barrier.openings;
  for (Thread* thread : block.order) {
    if (thread->state == State::at_barrier && thread->barrier == &barrier) thread->state = State::runnable;
  }
  return true;
}

}  // namespace

Shuffler::result_type Shuffler::operator()() const {
  shuffle_state = shuffle_state * 6364136223846793005U + 1442695040888963407U;
  return shuffle_state >> 32;
}

void seed_shuffles(int seed) { shuffle_state = seed; }

Block& start_block(const Work& work, int index) {
  auto& spare = immortal<SpareBlocks>();
  if (spare.empty()) spare.push_back(new Block);
  Block& block = *spare.back();
  spare.pop_back();
  while (std::ssize(block.threads) < work.threads)
    block.threads.push_back(new Thread{new Fiber(thread_body), &block});
  block.order.assign(block.threads.begin(), block.threads.begin() + work.threads);
  for (int i = 0; i < work.threads; ++i) {
    block.threads[i]->position = {index, work.blocks, i, work.threads};
    block.threads[i]->state = State::runnable;
    block.threads[i]->polled = nullptr;
  }
  block.work = &work;
  block.ended = 0;
  block.variables.clear();
  block.shared_used = 0;
  sanitizers::release(&block.life_order[++block.lives % 2]);
  return block;
}

// Runs for a random number of passes, so that one block can get well ahead of another.
bool take_turn(Block& block, unsigned most_passes) {
  progressed = false;
  for (unsigned passes = Shuffler()() % most_passes + 1; passes > 0 && block.ended < block.work->threads;
       --passes) {
    std::shuffle(block.order.begin(), block.order.end(), Shuffler());
    bool runnable = false;
    for (Thread* thread : block.order) {
      if (thread->state == State::at_barrier || thread->state == State::ended) continue;
      running = thread;
      thread->fiber->resume();
      runnable = runnable || thread->state == State::runnable;
    }
    running = nullptr;
    for (Barrier& barrier : block.barriers) runnable = try_to_open(block, barrier) || runnable;
    if (!runnable) break;
  }
  return progressed;
}

bool retire_if_ended(Block& block) {
  if (block.ended < block.work->threads) return false;
  immortal<SpareBlocks>().push_back(&block);
  return true;
}

std::string describe(const Block& block) {
  std::string text = fmt::format("block {}:", block.threads[0]->position.block);
  for (const Barrier& barrier : block.barriers) {
    if (barrier.arrived > 0)
      text +=
          fmt::format(" {} threads at the barrier at {}:{};", barrier.arrived, barrier.file, barrier.line);
  }
  int listed = 0;
  for (const Thread* thread : block.threads)
    if (thread->state != State::at_barrier && thread->state != State::ended && ++listed <= 4)
      text += fmt::format(" thread {} spins, last polling {};", thread->position.thread, thread->polled);
  return text + fmt::format(" {} spin in all", listed);
}

int running_device() {
  if (!running) fault("the host called a function of cuda/kernel/device.hpp");
  return running->block->work->device;
}

bool is_private(const void* pointer) {
  const Block& block = *running->block;
  return running->fiber->on_stack(pointer) ||
         number(pointer) - number(block.shared.data()) < block.shared_used ||
         number(pointer) - number(block.work->arguments.data()) < block.work->arguments.size();
}

// A loop that forgets to pause must not stop every device.
void note_poll(const void* pointer) {
  running->polled = pointer;
  if (++running->polls == 256) suspend(State::runnable);
}

void note_progress() { progressed = true; }

void kernel_fault(const std::string& message) {
  fault(fmt::format("{}, thread {}: {}", name_of(*running->block), running->position.thread, message));
}

const Position& position() { return running->position; }

bool meet(Vote kind, bool vote, const char* file, int line, device::NamedBarrier at) {
  Block& block = *running->block;
  if (at.number < 0 || at.number >= std::ssize(block.barriers) || at.threads % 32 != 0 ||
      at.threads > block.work->threads)
    kernel_fault(fmt::format("there is no barrier {} for {} threads", at.number, at.threads));
  Barrier& barrier = block.barriers.at(at.number);
  const int threads = at.threads == 0 ? block.work->threads : at.threads;
  if (barrier.arrived++ == 0) {
    barrier.kind = kind;
    barrier.file = file;
    barrier.line = line;
    barrier.threads = threads;
  } else if (kind != barrier.kind || line != barrier.line || threads != barrier.threads ||
             barrier.arrived > threads || (file != barrier.file && std::strcmp(file, barrier.file) != 0)) {
    kernel_fault(fmt::format("divergent barrier: at {}:{}, while others wait at {}:{}", file, line,
                             barrier.file, barrier.line));
  }
  barrier.votes += vote ? 1 : 0;
  running->barrier = &barrier;
  const void* order = &barrier.order[barrier.openings % 2];
  sanitizers::release(order);
  suspend(State::at_barrier);
  sanitizers::acquire(order);
  return barrier.outcome;
}

void* shared_storage(const void* key, std::size_t bytes) {
  Block& block = *running->block;
  for (const Block::Variable& variable : block.variables)
    if (variable.key == key) return variable.storage;
  if (block.shared_used + bytes > block.shared.size()) kernel_fault("more than 48 KiB of shared memory");
  const sanitizers::Unobserved bookkeeping;
  std::byte* storage = block.shared.data() + block.shared_used;
  std::memset(storage, poison, bytes);
  block.shared_used += (bytes + 63) / 64 * 64;
  block.variables.push_back({key, storage});
  return storage;
}

bool tear() { return Shuffler()() % 16 == 0; }

void give_way() {
  if (Shuffler()() % 2 == 0) suspend(State::runnable);
}

std::int64_t spins() { return spin_count.load(std::memory_order_relaxed); }

void spin() {
  spin_count.store(spins() + 1, std::memory_order_relaxed);
  suspend(State::spinning);
}

// A GPU's timer is neither the host's steady clock nor finer than a microsecond.
std::uint64_t clock_nanoseconds() {
  const sanitizers::Unobserved bookkeeping;
  constexpr std::uint64_t start = std::uint64_t{1} << 60;
  const auto now = std::chrono::floor<std::chrono::microseconds>(Clock::now().time_since_epoch());
  return start + std::chrono::nanoseconds(now).count();
}

}  // namespace tutti::standin
