// Start-up, the checks at the door of every call, and the controls.
#include "tests/standin/runtime.hpp"

#include <fmt/core.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <charconv>
#include <cstdlib>
#include <sstream>
#include <vector>

#include "tests/standin/memory.hpp"
#include "tests/standin/work.hpp"

namespace tutti::standin {
namespace {

struct Failure {
  std::string function;
  int calls_left;
  int error;
};

struct Door {
  bool started = false;
  bool forked_after_start = false;
  bool ended = false;
  std::vector<Failure> failures;
  std::map<std::string, std::int64_t, std::less<>> calls;
};

[[noreturn]] void bad_setting(std::string_view text) {
  fault(fmt::format("cannot read '{}' in CUDA_STANDIN; tests/standin/control.hpp lists the settings", text));
}

int parse_number(std::string_view text) {
  int value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc{} || end != text.end()) bad_setting(text);
  return value;
}

Link parse_link(std::string_view text) {
  if (text == "sound") return Link::sound;
  if (text == "absent") return Link::absent;
  if (text == "loses_writes") return Link::loses_writes;
  if (text == "loses_reads") return Link::loses_reads;
  if (text == "corrupts_writes") return Link::corrupts_writes;
  bad_setting(text);
}

void apply_setting(Machine& machine, std::string_view setting) {
  const std::map<std::string_view, int*> numbers{{"devices", &machine.devices},
                                                 {"first_gpu", &machine.first_gpu},
                                                 {"resident_blocks", &machine.resident_blocks},
                                                 {"block_threads", &machine.block_threads},
                                                 {"slow_device", &machine.slow_device},
                                                 {"hang_seconds", &machine.hang_seconds},
                                                 {"seed", &machine.seed}};
  const std::map<std::string_view, bool*> switches{{"vmm", &machine.vmm},
                                                   {"legacy_ipc", &machine.legacy_ipc},
                                                   {"one_queue", &machine.one_queue},
                                                   {"allocation_waits", &machine.allocation_waits},
                                                   {"pageable_access", &machine.pageable_access},
                                                   {"frees_spoil_captures", &machine.frees_spoil_captures}};
  const std::size_t equals = setting.find('=');
  if (equals == std::string_view::npos) bad_setting(setting);
  const std::string_view name = setting.substr(0, equals);
  const std::string_view value = setting.substr(equals + 1);
  if (numbers.contains(name))
    *numbers.at(name) = parse_number(value);
  else if (switches.contains(name))
    *switches.at(name) = parse_number(value) != 0;
  else if (name == "peers")
    machine.peers = parse_link(value);
  else if (const std::size_t arrow = name.find('>'); arrow != std::string_view::npos)
    machine.links[{parse_number(name.substr(0, arrow)), parse_number(name.substr(arrow + 1))}] =
        parse_link(value);
  else
    bad_setting(setting);
}

void check_machine(const Machine& machine) {
  if (machine.devices < 0 || machine.devices > most_devices)
    fault(fmt::format("devices is {}, but must be 0 to {}", machine.devices, most_devices));
  if (machine.resident_blocks < 1 || machine.block_threads < 1 || machine.hang_seconds < 1)
    fault("resident_blocks, block_threads and hang_seconds must be at least 1");
}

Runtime* start_up() {
  auto* state = new Runtime;
  const char* text = std::getenv("CUDA_STANDIN");
  std::istringstream settings(text ? text : "");
  for (std::string setting; std::getline(settings, setting, ',');)
    if (!setting.empty()) apply_setting(state->machine, setting);
  check_machine(state->machine);
  pthread_atfork([] { runtime().mutex.lock(); }, [] { runtime().mutex.unlock(); },
                 [] {
                   immortal<Door>().forked_after_start = immortal<Door>().started;
                   runtime().mutex.unlock();
                 });
  return state;
}

// CUDA ends its contexts in an exit handler that its start registers. That waits for running kernels, and
// takes their host memory from under the threads that are still running. Later calls fail.
struct Teardown {
  pid_t process = getpid();
  ~Teardown() {
    if (process != getpid()) return;
    const std::lock_guard lock(runtime().mutex);
    this_thread().function = "CUDA's exit handler";
    await_running_kernels();
    immortal<Door>().ended = true;
    for (const auto& [begin, mapping] : mappings()) {
      if (mapping.kind == Kind::pinned) mprotect(pointer_from(begin), mapping.bytes, PROT_NONE);
    }
  }
};

template <class Read>
auto locked(const Read& read) {
  const std::lock_guard lock(runtime().mutex);
  return read();
}

}  // namespace

Runtime& runtime() {
  static Runtime* const state = start_up();
  return *state;
}

ThisThread& this_thread() {
  thread_local ThisThread state;
  return state;
}

void fault(const std::string& message) {
  fmt::print(stderr, "CUDA stand-in: {}\n", message);
  std::abort();
}

void require_device(int device) {
  require(device >= 0 && device < runtime().machine.devices, cudaErrorInvalidDevice);
}

void make_current(int device) {
  require_device(device);
  runtime().contexts.set(device);
  this_thread().device = device;
  this_thread().has_context = true;
}

int gpu_of(int device) { return runtime().machine.first_gpu + device; }

Link link_between(int accessing_gpu, int owning_gpu) {
  if (accessing_gpu == owning_gpu) return Link::sound;
  const Machine& setup = runtime().machine;
  const auto found = setup.links.find({accessing_gpu, owning_gpu});
  return found == setup.links.end() ? setup.peers : found->second;
}

void enter(std::string_view function, Needs needs) {
  Door& door = immortal<Door>();
  this_thread().function = function = function.substr(0, function.find("_v"));
  auto counter = door.calls.find(function);
  if (counter == door.calls.end()) counter = door.calls.emplace(function, 0).first;
  ++counter->second;
  ++this_thread().calls;

  int injected = 0;
  for (Failure& failure : door.failures)
    if ((failure.function == function || failure.function == "*") && --failure.calls_left == 0)
      injected = failure.error;
  std::erase_if(door.failures, [](const Failure& failure) { return failure.calls_left == 0; });
  require(injected == 0, injected);

  if (needs == Needs::nothing) return;
  require(!door.forked_after_start && (door.started || needs != Needs::started_driver),
          cudaErrorInitializationError);
  require(!door.ended, cudaErrorCudartUnloading);
  require(!this_thread().in_callback, cudaErrorNotPermitted);
  require(runtime().machine.devices > 0, cudaErrorNoDevice);
  door.started = true;
  static const Teardown at_exit;
  if (needs == Needs::context) make_current(this_thread().device);
}

Machine machine() {
  return locked([] { return runtime().machine; });
}

void configure(const Machine& wanted) {
  cancel_failures();
  const std::lock_guard lock(runtime().mutex);
  check_machine(wanted);
  runtime().machine = wanted;
  runtime().peers_enabled.clear();
  ++runtime().configuration;
  if (this_thread().device >= wanted.devices) this_thread() = {};
  forget_translations();
}

void stall_after(int device, std::int64_t bytes) {
  const std::lock_guard lock(runtime().mutex);
  runtime().stalled_device = device;
  runtime().stalled_after = bytes;
}

void fail_call(std::string_view function, int nth, int error) {
  if (nth < 1 || error == 0) fault("fail_call needs a call number from 1 and an error other than success");
  locked([&] { immortal<Door>().failures.push_back({std::string(function), nth, error}); });
}

int cancel_failures() {
  return locked([] { return static_cast<int>(std::exchange(immortal<Door>().failures, {}).size()); });
}

Live live() {
  return locked([] { return runtime().live; });
}
std::int64_t remote_launches() {
  return locked([] { return runtime().remote_launches; });
}
std::int64_t calls(std::string_view function) {
  if (function == "*") return this_thread().calls;
  return locked([&] { return immortal<Door>().calls[std::string(function)]; });
}
std::int64_t launches() {
  return locked([] { return runtime().launches; });
}
std::vector<std::byte> last_arguments() {
  return locked([] { return runtime().last_arguments; });
}
std::int64_t launched_blocks() {
  return locked([] { return runtime().launched_blocks; });
}
std::int64_t device_synchronisations() {
  return locked([] { return runtime().synchronisations; });
}
bool context_created() {
  return locked([] { return runtime().contexts.any(); });
}
bool context_created(int device) {
  return locked([&] { return runtime().contexts.test(device); });
}

}  // namespace tutti::standin
