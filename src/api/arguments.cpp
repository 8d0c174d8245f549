#include "src/api/arguments.hpp"

#include "tutti/detail/os/readable.hpp"
#include "tutti/detail/text/names.hpp"

namespace tutti::api {
namespace {

void set_operator(Communicator& communicator, tuttiRedOp_t op, Operation& operation) {
  if (op >= 0 && op < tuttiNumOps) {
    operation.call.op = static_cast<Operator>(op);
    return;
  }
  if (op >= tuttiBitAnd && op <= tuttiBitXor) {
    operation.call.op = static_cast<Operator>(static_cast<int>(Operator::bit_and) + (op - tuttiBitAnd));
    if (!is_float(operation.call.type)) return;
    fail(tuttiInvalidArgument, "op is {}, which takes integers, but datatype is {}.",
         name_of(operation.call.op), name_of(operation.call.type));
  }
  const auto found = communicator.premultipliers().find(op);
  if (found == communicator.premultipliers().end()) {
    fail(tuttiInvalidArgument,
         "op is {}, which is neither built in nor a live operator of this communicator.{}",
         static_cast<int>(op),
         op >= 0 && op < static_cast<int>(tuttiNumTypes) ? " Are datatype and op swapped?" : "");
  }
  if (found->second.type != operation.call.type) {
    fail(tuttiInvalidArgument, "op was made for {}, but datatype is {}.", name_of(found->second.type),
         name_of(operation.call.type));
  }
  operation.call.op = Operator::premul_sum;
  operation.premultiplier = found->second.factor;
}

void set_tag(int tag, int* source, Operation& operation) {
  if (tag < 0) fail(tuttiInvalidArgument, "tag is {}, but must be at least 0.", tag);
  operation.call.tagged = 1;
  operation.call.number = number_for_tag(tag);
  operation.source = source;
}

void check_size(const Call& call, int ranks) {
  const int blocks = input_per_rank(call.kind) || output_per_rank(call.kind) ? ranks : 1;
  if (call.count <= kMaxBytes && call.count * size_of(call.type) * blocks <= kMaxBytes) return;
  const char* name = call.kind == Kind::reduce_scatter ? "recvcount" : "count";
  fail(tuttiInvalidArgument, "{} is {}, which makes a buffer of more than 2^48 bytes.",
       call.kind == Kind::all_gather ? "sendcount" : name, call.count);
}

bool is_in_place(const Operation& operation, int rank, int ranks) {
  const Call& call = operation.call;
  const std::uintptr_t block = call.count * size_of(call.type);
  const auto input = reinterpret_cast<std::uintptr_t>(operation.input);
  const auto output = reinterpret_cast<std::uintptr_t>(operation.output);
  const bool wide_input = input_per_rank(call.kind);
  const bool wide_output = output_per_rank(call.kind);
  if (input + block * (wide_input ? ranks : 1) <= output ||
      output + block * (wide_output ? ranks : 1) <= input)
    return false;
  if (input + block * (wide_input ? rank : 0) == output + block * (wide_output ? rank : 0)) return true;
  std::string_view rule = "sendbuff == recvbuff";
  if (wide_input && !wide_output) rule = "recvbuff == sendbuff + rank * count";
  if (wide_output && !wide_input) rule = "sendbuff == recvbuff + rank * count";
  fail(tuttiInvalidArgument, "sendbuff and recvbuff overlap. Keep them apart, or call in place with {}.",
       rule);
}

[[noreturn]] void refuse_gpu_memory(const Communicator& communicator, const char* argument) {
  const Settings& settings = communicator.settings();
  if (!settings.shared.allows_cuda_links() && settings.shared.networks == 0)
    fail(tuttiInvalidArgument, "{} is GPU memory, but TUTTI_TRANSPORT allows only shm. Add cuda_ipc or tcp.",
         argument);
  int without = 0;
  while (communicator.table().info(without).has_gpu) ++without;
  fail(tuttiInvalidArgument,
       "{} is GPU memory, but rank {} has no GPU. On every rank, call cudaSetDevice before init, or set "
       "config.device.",
       argument, without);
}

[[noreturn]] void refuse_unlocated(const char* argument, int error) {
  fail(tuttiUnhandledCudaError,
       "cannot ask CUDA what memory {} is (CUDA error {}). Look for an earlier CUDA call or kernel that "
       "failed.",
       argument, error);
}

// Finds the path of one call, asking the driver once for each pointer.
class PathFinder {
 public:
  PathFinder(const Communicator& communicator, Checked& checked)
      : communicator_(communicator), checked_(checked) {}

  bool takes_gpu_path() {
    const Operation& operation = checked_.operation;
    const void* buffer = operation.input ? operation.input : operation.output;
    const char* first = operation.input ? "sendbuff" : "recvbuff";
    if (operation.call.tagged != 0) {
      if (locate(buffer, first).memory != cuda::Memory::device) return false;
      fail(tuttiInvalidArgument,
           "the buffer is GPU memory, which takes no tag. Use tuttiSend and tuttiRecv.");
    }
    checked_.on_own_gpu = true;
    const bool gpu = is_for_gpu(buffer, first, true);
    const auto expect_alike = [&](const void* pointer, const char* argument) {
      if (!pointer || pointer == buffer || is_for_gpu(pointer, argument, gpu) == gpu) return;
      fail(tuttiInvalidArgument,
           "{} is GPU, pinned or managed memory, but {} is ordinary host memory. A call takes one kind.",
           gpu ? first : argument, gpu ? argument : first);
    };
    expect_alike(operation.output, "recvbuff");
    expect_alike(operation.premultiplier.resident, "the scalar of op");
    return gpu;
  }

 private:
  // A program with no GPU has not started the driver, so there a failed query means host memory.
  cuda::Location locate(const void* pointer, const char* argument) const {
    const cuda::Location location = cuda::locate(pointer);
    if (location.error != 0 && communicator_.engine()) refuse_unlocated(argument, location.error);
    return location;
  }

  // `may_be_captured` is false once another buffer has shown that the call is on host memory.
  bool is_for_gpu(const void* pointer, const char* argument, bool may_be_captured) {
    const cuda::Location location = locate(pointer, argument);
    if (!communicator_.engine()) {
      if (location.memory == cuda::Memory::device) refuse_gpu_memory(communicator_, argument);
      return false;
    }
    checked_.on_own_gpu &=
        location.memory == cuda::Memory::device && location.device == communicator_.settings().device;
    if (location.memory != cuda::Memory::host || communicator_.enqueues_pageable_memory()) return true;
    // The driver may not know what cudaMallocAsync gave during a capture. Unlike host memory, the CPU cannot
    // read that. The NULL stream is never captured, which spares most host calls the system call.
    return may_be_captured && checked_.operation.stream && !cpu_can_read(pointer);
  }

  const Communicator& communicator_;
  Checked& checked_;
};

}  // namespace

DataType checked_type(tuttiDataType_t datatype) {
  if (datatype < 0 || datatype >= tuttiNumTypes) {
    fail(tuttiInvalidArgument, "datatype is {}, but must be from 0 to {}.", static_cast<int>(datatype),
         tuttiNumTypes - 1);
  }
  return static_cast<DataType>(datatype);
}

void check_alignment(const void* pointer, const char* argument, DataType type) {
  if ((reinterpret_cast<std::uintptr_t>(pointer) & (size_of(type) - 1)) != 0) {
    fail(tuttiInvalidArgument, "{} is not aligned to the {} bytes of one {}.", argument, size_of(type),
         name_of(type));
  }
}

void check_pointer(const void* buffer, const char* argument, DataType type) {
  if (!buffer) fail(tuttiInvalidArgument, "{} is NULL, but count is not 0.", argument);
  check_alignment(buffer, argument, type);
}

void refuse_if_finalized(const Communicator& communicator) {
  if (communicator.finalized()) fail(tuttiInvalidUsage, "comm has been finalized, and takes no more calls.");
}

Checked barrier_on(Communicator& communicator) {
  refuse_if_finalized(communicator);
  Checked barrier;
  barrier.operation.call = {.count = 1, .kind = Kind::all_reduce, .op = Operator::barrier};
  barrier.operation.input = barrier.operation.output = communicator.spare_byte();
  barrier.operation.in_place = true;
  return barrier;
}

void find_path(Communicator& communicator, Checked& checked) {
  static const bool gpus_possible = cuda::driver_installed();
  checked.on_gpu = gpus_possible && PathFinder(communicator, checked).takes_gpu_path();
  checked.on_host = !checked.on_gpu;
  if (const SharedSettings& shared = communicator.settings().shared;
      checked.on_host && !shared.allows_shm && shared.networks == 0) {
    fail(tuttiInvalidUsage, "the buffers are host memory, but TUTTI_TRANSPORT allows only {}.",
         shared.allows_cuda_ipc ? "cuda_ipc" : "cuda_pinned");
  }
}

Checked check(Communicator& communicator, const Arguments& arguments) {
  refuse_if_finalized(communicator);
  const Kind kind = arguments.kind;
  const int ranks = communicator.ranks();
  Checked checked;
  Operation& operation = checked.operation;
  const DataType type = checked_type(arguments.datatype);
  operation.call = {.count = arguments.count, .root = arguments.root, .kind = kind, .type = type};
  operation.stream = arguments.stream;
  if (reduces(kind)) set_operator(communicator, arguments.op, operation);
  if (arguments.tag) [[unlikely]]
    set_tag(*arguments.tag, arguments.source, operation);
  if ((arguments.root < 0 || arguments.root >= ranks) &&
      !(arguments.tag && kind == Kind::receive && arguments.root == TUTTI_ANY_RANK)) {
    fail(tuttiInvalidArgument, "{} is {}, but must be from 0 to {}.", is_collective(kind) ? "root" : "peer",
         arguments.root, ranks - 1);
  }
  check_size(operation.call, ranks);
  if (arguments.count == 0) {
    checked.on_gpu = communicator.engine() && !arguments.tag;
    return checked;
  }

  const bool is_root = communicator.rank() == arguments.root;
  if (uses_input(kind, is_root)) {
    check_pointer(arguments.sendbuff, arguments.one_buffer ? "buff" : "sendbuff", type);
    operation.input = static_cast<const std::byte*>(arguments.sendbuff);
  }
  if (uses_output(kind, is_root)) {
    check_pointer(arguments.recvbuff, arguments.one_buffer ? "buff" : "recvbuff", type);
    operation.output = static_cast<std::byte*>(arguments.recvbuff);
    operation.in_place = operation.input && is_in_place(operation, communicator.rank(), ranks);
  }
  find_path(communicator, checked);
  return checked;
}

}  // namespace tutti::api
