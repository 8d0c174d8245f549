// How tests steer the CUDA stand-in. Needs no CUDA header; safe from any thread.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string_view>
#include <utility>
#include <vector>

#pragma GCC visibility push(default)
namespace tutti::standin {

// What happens when a kernel on one GPU reaches for another's memory.
enum class Link : std::uint8_t {
  sound,
  absent,          // cudaDeviceCanAccessPeer says no
  loses_writes,    // it says yes, but no write arrives
  loses_reads,     // it says yes, but data that is read is zero
  corrupts_writes  // it says yes, and 32- and 64-bit flags arrive, but data arrives wrong
};

// The first machine comes from the environment, which child processes inherit, by the fields' names:
//   CUDA_STANDIN=devices=2,vmm=0,peers=absent,0>1=loses_writes
struct Machine {
  int devices = 4;                    // 0 gives cudaErrorNoDevice
  int first_gpu = 0;                  // device d is GPU first_gpu + d, as under CUDA_VISIBLE_DEVICES
  int resident_blocks = 8;            // per device; reported as that many multiprocessors of one block each
  int block_threads = 32;             // the most that a block may have
  bool vmm = true;                    // cuMemCreate and its kin
  bool legacy_ipc = true;             // cudaIpcGetMemHandle and cudaIpcOpenMemHandle
  bool one_queue = false;             // a device starts work in the order of issue, whatever the stream
  int slow_device = -1;               // its blocks get a turn only every 20 ms
  bool allocation_waits = true;       // if not, only frees and a kernel's loading wait for running kernels
  bool pageable_access = false;       // kernels can use ordinary host memory, as on Grace Hopper
  bool frees_spoil_captures = false;  // a free invalidates its device's open captures, whatever the modes
  int hang_seconds = 60;  // work that stands still for this long is reported, and the process aborts
  int seed = 1;           // of the shuffles
  Link peers = Link::sound;
  std::map<std::pair<int, int>, Link> links;  // exceptions to `peers`, by (accessing GPU, owning GPU)
};

Machine machine();
// Call while no work is running. Also disables peer access, unloads kernels and drops injected errors.
void configure(const Machine& wanted);

class ScopedMachine {
 public:
  explicit ScopedMachine(const Machine& wanted) : previous_(machine()) { configure(wanted); }
  ScopedMachine(const ScopedMachine&) = delete;
  ScopedMachine& operator=(const ScopedMachine&) = delete;
  ~ScopedMachine() { configure(previous_); }

 private:
  Machine previous_;
};

// Once chunk_bytes() has reached `bytes`, this device's blocks get no turn, as if it were lost. -1 ends that.
void stall_after(int device, std::int64_t bytes);

// Makes the nth call from now (1 is the next) of a function such as "cudaMalloc" or "cuMemMap" do nothing
// and return `error`, a cudaError_t or CUresult. The name "*" counts the calls of every function.
void fail_call(std::string_view function, int nth, int error);
// Drops the injected errors that have not fired, and says how many there were.
int cancel_failures();

// For a simulator that runs kernels itself. From now on each launch goes to `run`, in its stream's order and
// on the thread of host functions, and has ended when that returns.
struct Launch {
  int device;
  int blocks;
  int threads;
  std::vector<std::byte> arguments;
};
void divert_launches(void (*run)(const Launch&));

// The memory that a device's kernels reach at an address.
struct Allocation {
  std::uintptr_t begin = 0;
  std::size_t bytes = 0;  // 0 if they reach none
  std::byte* data = nullptr;
  int gpu = -1;  // that holds it, or -1 for the host
  bool writable = false;
};
Allocation allocation_at(int device, std::uintptr_t address);

// In this process. Compare before and after to find a leak.
struct Live {
  int allocations = 0;  // device, pinned, registered and managed
  int streams = 0;
  int events = 0;
  int handles = 0;  // opened IPC handles; VMM handles, reservations and mappings
  int graphs = 0;   // graphs, executable graphs and user objects
  bool operator==(const Live&) const = default;
};
Live live();

std::vector<std::byte> last_arguments();  // of the latest launch in this process

// Since this process began.
std::int64_t calls(std::string_view function);  // "*" counts those of every function by the calling thread
std::int64_t remote_launches();  // kernels launched or captured in the remote memory synchronization domain
std::int64_t spins();            // turns of waiting loops, by all of the GPUs' threads
std::int64_t launches();         // kernels enqueued, directly or by a graph
std::int64_t launched_blocks();  // of the kernels that have started
std::int64_t chunk_bytes();      // that kernels have moved by plain 16-byte loads and by any 16-byte stores
std::int64_t
device_synchronisations();  // explicit, or implied by an allocation, a free or a kernel's loading
bool context_created();     // on any device
bool context_created(int device);

}  // namespace tutti::standin
#pragma GCC visibility pop
