// torch.distributed's operations, each as calls of the C API.
#include <numeric>

#include "backend.hpp"

namespace tutti::pytorch {
namespace {

using c10d::OpType;
using Counts = std::vector<std::size_t>;

constexpr int kMonitoringTag = INT_MAX;

// PyTorch wraps a call's tensor, or its list of tensors, in a list of one.
template <typename Item>
Item& only(std::vector<Item>& items) {
  TORCH_CHECK_VALUE(items.size() == 1, "tutti: a rank passes one tensor to a call, not ", items.size(), ".");
  return items.front();
}

void expect_elements(const char* what, std::int64_t count, std::int64_t expected) {
  TORCH_CHECK_VALUE(count == expected, "tutti: the ", what, " tensor has ", count,
                    " elements, but must have ", expected, ".");
}

void expect_one_each(const char* what, std::size_t tensors, std::size_t ranks) {
  TORCH_CHECK_VALUE(tensors == ranks, "tutti: the ", what, " list has ", tensors,
                    " tensors, but the group has ", ranks, " ranks.");
}

// A buffer with a block for each rank: a list of tensors, or one tensor for all.
struct Blocks {
  at::TensorList tensors;
  Counts counts;                  // in the library's elements
  std::ptrdiff_t own_offset = 0;  // in bytes

  [[nodiscard]] bool is_even() const { return std::ranges::count(counts, counts[0]) == std::ssize(counts); }
};

Counts counts_in(const char* what, at::TensorList list, const Encoding& encoding, int ranks) {
  expect_one_each(what, list.size(), ranks);
  Counts counts;
  counts.reserve(ranks);
  for (const at::Tensor& tensor : list) counts.push_back(encoding.count(tensor.numel()));
  return counts;
}

// Checks the blocks against a rank's own tensor.
class BlockCheck {
 public:
  BlockCheck(const c10d::Backend& backend, const char* what, const at::Tensor& own, const Encoding& encoding)
      : what_(what), own_(own), encoding_(encoding), rank_(backend.getRank()), ranks_(backend.getSize()) {}

  Blocks operator()(const at::Tensor& whole) const {
    expect_elements(what_, whole.numel(), own_.numel() * ranks_);
    return with(whole, Counts(ranks_, encoding_.count(own_.numel())));
  }
  Blocks operator()(const std::vector<at::Tensor>& list) const {
    Counts counts = counts_in(what_, list, encoding_, ranks_);
    expect_in(list, rank_);
    return with(list, std::move(counts));
  }
  template <typename Given>
  [[nodiscard]] Blocks even(const Given& given) const {
    Blocks blocks = (*this)(given);
    for (int rank = 0; rank < ranks_ && !blocks.is_even(); ++rank) expect_in(blocks.tensors, rank);
    return blocks;
  }

 private:
  void expect_in(at::TensorList list, int rank) const {
    TORCH_CHECK_VALUE(list[rank].numel() == own_.numel(), "tutti: tensor ", rank, " of the ", what_,
                      " list has ", list[rank].numel(), " elements, but must have ", own_.numel(), ".");
  }
  [[nodiscard]] Blocks with(at::TensorList tensors, Counts counts) const {
    const std::size_t before = std::reduce(counts.begin(), counts.begin() + rank_);
    return {tensors, std::move(counts),
            static_cast<std::ptrdiff_t>(before * c10::elementSize(encoding_.element))};
  }

  const char* what_;
  const at::Tensor& own_;
  const Encoding& encoding_;
  int rank_;
  int ranks_;
};

// Without a root it is an all-reduce.
void add_reduce(Batch& batch, const at::Tensor& tensor, const c10d::ReduceOp& op, std::optional<int> root,
                int rank) {
  const Encoding encoding(tensor, &op);
  std::byte* data = batch.in_place(tensor, encoding, true, root.value_or(rank) == rank).data;
  batch.add_reduction(op, encoding,
                      [=, count = encoding.count(tensor.numel()), type = encoding.type](
                          tuttiRedOp_t made, tuttiComm_t comm, tuttiStream_t stream) {
                        root ? tuttiReduce(data, data, count, type, made, *root, comm, stream)
                             : tuttiAllReduce(data, data, count, type, made, comm, stream);
                      });
}

template <typename Output>
void add_all_gather(const Backend& backend, Batch& batch, const Output& output, const at::Tensor& input) {
  const Encoding encoding(input);
  Blocks blocks = BlockCheck(backend, "output", input, encoding)(output);
  const Buffer to = batch.output(blocks.tensors, encoding);
  const Buffer from = batch.input(input, encoding, to, blocks.own_offset);
  batch.calls.emplace_back(
      [=, blocks = std::move(blocks), type = encoding.type](tuttiComm_t comm, tuttiStream_t stream) {
        blocks.is_even() ? tuttiAllGather(from.data, to.data, blocks.counts[0], type, comm, stream)
                         : tuttiAllGatherV(from.data, to.data, blocks.counts.data(), type, comm, stream);
      });
}

template <typename Input>
void add_reduce_scatter(const Backend& backend, Batch& batch, const at::Tensor& output, const Input& input,
                        const c10d::ReduceOp& op) {
  const Encoding encoding(output, &op);
  Blocks blocks = BlockCheck(backend, "input", output, encoding)(input);
  const Buffer to = batch.output(output, encoding);
  const Buffer from = batch.input(blocks.tensors, encoding, to, -blocks.own_offset);
  batch.add_reduction(
      op, encoding,
      [=, blocks = std::move(blocks), type = encoding.type](tuttiRedOp_t made, tuttiComm_t comm,
                                                            tuttiStream_t stream) {
        blocks.is_even()
            ? tuttiReduceScatter(from.data, to.data, blocks.counts[0], type, made, comm, stream)
            : tuttiReduceScatterV(from.data, to.data, blocks.counts.data(), type, made, comm, stream);
      });
}

// `output` is null except on the root.
template <typename Output>
void add_gather(const Backend& backend, Batch& batch, const Output* output, const at::Tensor& input,
                int root) {
  const Encoding encoding(input);
  const Blocks blocks = output ? BlockCheck(backend, "output", input, encoding).even(*output) : Blocks{};
  const Buffer to = output ? batch.output(blocks.tensors, encoding) : Buffer{};
  const Buffer from = batch.input(input, encoding, to, blocks.own_offset);
  batch.calls.emplace_back([=, count = encoding.count(input.numel()), type = encoding.type](
                               tuttiComm_t comm, tuttiStream_t stream) {
    tuttiGather(from.data, to.data, count, type, root, comm, stream);
  });
}

Counts counts_of_rows(const char* what, const at::Tensor& tensor, std::vector<std::int64_t> sizes,
                      const Encoding& encoding, int ranks) {
  const std::int64_t rows = tensor.dim() == 0 ? 1 : tensor.size(0);
  TORCH_CHECK_VALUE(!sizes.empty() || rows % ranks == 0, "tutti: the ", what, "'s ", rows,
                    " rows do not divide among ", ranks, " ranks.");
  if (sizes.empty()) sizes.assign(ranks, rows / ranks);
  TORCH_CHECK_VALUE(std::ssize(sizes) == ranks && std::reduce(sizes.begin(), sizes.end()) == rows &&
                        std::ranges::min(sizes) >= 0,
                    "tutti: ", what, "_split_sizes is ", at::IntArrayRef(sizes), ", but must share ", rows,
                    " rows among ", ranks, " ranks.");
  Counts counts;
  counts.reserve(ranks);
  for (const std::int64_t size : sizes)
    counts.push_back(encoding.count(size == 0 ? 0 : size * (tensor.numel() / rows)));
  return counts;
}

void add_all_to_all_v(Batch& batch, Blocks outputs, Blocks inputs, const Encoding& encoding) {
  const Buffer to = batch.output(outputs.tensors, encoding);
  const Buffer from = batch.input(inputs.tensors, encoding, to);
  batch.calls.emplace_back([=, sent = std::move(inputs.counts), received = std::move(outputs.counts),
                            type = encoding.type](tuttiComm_t comm, tuttiStream_t stream) {
    tuttiAlltoAllV(from.data, sent.data(), to.data, received.data(), type, comm, stream);
  });
}

void expect_pairs(std::size_t outputs, std::size_t inputs) {
  TORCH_CHECK_VALUE(outputs == inputs, "tutti: a call has ", outputs, " outputs for ", inputs, " inputs.");
}

}  // namespace

template <typename CallOptions>
Backend::Result Backend::collective(Operation operation, at::TensorList inputs, const CallOptions& options,
                                    c10::function_ref<void(Batch&)> fill) {
  TORCH_CHECK_VALUE(!inputs.empty(), "tutti: a call has no tensors.");
  return run(inputs[0].device(), {operation, inputs, options.timeout, !options.asyncOp}, [&](Batch& batch) {
    batch.has_collectives = true;
    fill(batch);
  });
}

Backend::Result Backend::broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) {
  return collective({OpType::BROADCAST, "tutti:broadcast"}, tensors, options, [&](Batch& batch) {
    const at::Tensor& tensor = only(tensors);
    const Encoding encoding(tensor);
    const auto root = static_cast<int>(options.rootRank);
    std::byte* data = batch.in_place(tensor, encoding, root == getRank(), root != getRank()).data;
    batch.calls.emplace_back(
        [=, count = encoding.count(tensor.numel()), type = encoding.type](
            tuttiComm_t comm, tuttiStream_t stream) { tuttiBcast(data, count, type, root, comm, stream); });
  });
}

Backend::Result Backend::allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) {
  if (only(tensors).is_sparse()) return allreduce_sparse(tensors, options);
  return collective({OpType::ALLREDUCE, "tutti:all_reduce"}, tensors, options, [&](Batch& batch) {
    add_reduce(batch, tensors[0], options.reduceOp, std::nullopt, getRank());
  });
}

Backend::Result Backend::allreduce_coalesced(Tensors& tensors,
                                             const c10d::AllreduceCoalescedOptions& options) {
  return collective({OpType::ALLREDUCE_COALESCED, "tutti:all_reduce"}, tensors, options, [&](Batch& batch) {
    for (const at::Tensor& tensor : tensors)
      add_reduce(batch, tensor, options.reduceOp, std::nullopt, getRank());
  });
}

Backend::Result Backend::reduce(Tensors& tensors, const c10d::ReduceOptions& options) {
  return collective({OpType::REDUCE, "tutti:reduce"}, tensors, options, [&](Batch& batch) {
    add_reduce(batch, only(tensors), options.reduceOp, static_cast<int>(options.rootRank), getRank());
  });
}

// This gathers every rank's entries and adds them up. It blocks, since their number comes first.
Backend::Result Backend::allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) {
  refuse_if_coalescing("a sum of sparse tensors");
  TORCH_CHECK_VALUE(options.reduceOp.op_ == c10d::ReduceOp::SUM, "tutti: sparse tensors can only be summed.");
  return collective(
      {OpType::_ALLREDUCE_SPARSE, "tutti:sparse_all_reduce"}, tensors, options, [&](Batch& batch) {
        const at::Tensor& tensor = only(tensors);
        const at::NoGradGuard no_grad;
        const at::Tensor own = tensor.detach().coalesce();
        const auto gathered = [&](const at::Tensor& part, const at::Tensor& rows) {
          Tensors blocks;
          for (int rank = 0; rank < getSize(); ++rank) {
            std::vector<std::int64_t> shape = part.sizes().vec();
            shape[0] = rows[rank].item<std::int64_t>();
            blocks.push_back(part.new_empty(shape));
          }
          collective({OpType::ALLGATHER, nullptr}, part, options, [&](Batch& step) {
            add_all_gather(*this, step, blocks, part);
          })->wait();
          return at::cat(blocks);
        };
        const at::Tensor rows =
            gathered(at::full({1}, own._nnz(), own.indices().options()), at::ones({getSize()}, at::kLong))
                .cpu();
        const at::Tensor indices = gathered(own.indices().t(), rows).t();
        tensor.copy_(
            at::sparse_coo_tensor(indices, gathered(own.values(), rows), tensor.sizes(), own.options())
                .coalesce());
        batch.results.push_back(tensor);
      });
}

Backend::Result Backend::allgather(std::vector<Tensors>& outputs, Tensors& inputs,
                                   const c10d::AllgatherOptions& options) {
  return collective({OpType::ALLGATHER, "tutti:all_gather"}, inputs, options,
                    [&](Batch& batch) { add_all_gather(*this, batch, only(outputs), only(inputs)); });
}

Backend::Result Backend::_allgather_base(at::Tensor& output, at::Tensor& input,
                                         const c10d::AllgatherOptions& options) {
  return collective({OpType::_ALLGATHER_BASE, "tutti:all_gather"}, input, options,
                    [&](Batch& batch) { add_all_gather(*this, batch, output, input); });
}

// Here the outer list goes by rank.
Backend::Result Backend::allgather_coalesced(std::vector<Tensors>& outputs, Tensors& inputs,
                                             const c10d::AllgatherOptions& options) {
  return collective({OpType::ALLGATHER_COALESCED, "tutti:all_gather"}, inputs, options, [&](Batch& batch) {
    for (const Tensors& of_rank : outputs) expect_pairs(of_rank.size(), inputs.size());
    for (std::size_t index = 0; index < inputs.size(); ++index) {
      Tensors blocks;
      for (const Tensors& of_rank : outputs) blocks.push_back(of_rank[index]);
      add_all_gather(*this, batch, blocks, inputs[index]);
    }
  });
}

Backend::Result Backend::allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                                         const c10d::AllgatherOptions& options) {
  return collective({OpType::COALESCED, "tutti:all_gather"}, inputs, options, [&](Batch& batch) {
    expect_pairs(outputs.size(), inputs.size());
    for (std::size_t index = 0; index < inputs.size(); ++index)
      add_all_gather(*this, batch, outputs[index], inputs[index]);
  });
}

Backend::Result Backend::gather(std::vector<Tensors>& outputs, Tensors& inputs,
                                const c10d::GatherOptions& options) {
  return collective({OpType::GATHER, "tutti:gather"}, inputs, options, [&](Batch& batch) {
    const auto root = static_cast<int>(options.rootRank);
    add_gather(*this, batch, root == getRank() ? &only(outputs) : nullptr, only(inputs), root);
  });
}

Backend::Result Backend::gather_into_tensor(at::Tensor& output, at::Tensor& input,
                                            const c10d::GatherOptions& options) {
  return collective({OpType::GATHER, "tutti:gather"}, input, options, [&](Batch& batch) {
    const auto root = static_cast<int>(options.rootRank);
    add_gather(*this, batch, root == getRank() ? &output : nullptr, input, root);
  });
}

Backend::Result Backend::scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                                 const c10d::ScatterOptions& options) {
  return collective({OpType::SCATTER, "tutti:scatter"}, outputs, options, [&](Batch& batch) {
    const at::Tensor& output = only(outputs);
    const Encoding encoding(output);
    const auto root = static_cast<int>(options.rootRank);
    const Buffer to = batch.output(output, encoding);
    Buffer from;
    if (root == getRank())
      from =
          batch.input(BlockCheck(*this, "input", output, encoding).even(only(inputs)).tensors, encoding, to);
    batch.calls.emplace_back([=, count = encoding.count(output.numel()), type = encoding.type](
                                 tuttiComm_t comm, tuttiStream_t stream) {
      tuttiScatter(from.data, to.data, count, type, root, comm, stream);
    });
  });
}

Backend::Result Backend::reduce_scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                                        const c10d::ReduceScatterOptions& options) {
  return collective({OpType::REDUCE_SCATTER, "tutti:reduce_scatter"}, outputs, options, [&](Batch& batch) {
    add_reduce_scatter(*this, batch, only(outputs), only(inputs), options.reduceOp);
  });
}

Backend::Result Backend::_reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                                              const c10d::ReduceScatterOptions& options) {
  return collective({OpType::_REDUCE_SCATTER_BASE, "tutti:reduce_scatter"}, input, options,
                    [&](Batch& batch) { add_reduce_scatter(*this, batch, output, input, options.reduceOp); });
}

Backend::Result Backend::reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                                         const c10d::ReduceScatterOptions& options) {
  return collective({OpType::COALESCED, "tutti:reduce_scatter"}, inputs, options, [&](Batch& batch) {
    expect_pairs(outputs.size(), inputs.size());
    for (std::size_t index = 0; index < inputs.size(); ++index)
      add_reduce_scatter(*this, batch, outputs[index], inputs[index], options.reduceOp);
  });
}

Backend::Result Backend::alltoall_base(at::Tensor& output, at::Tensor& input,
                                       std::vector<std::int64_t>& output_sizes,
                                       std::vector<std::int64_t>& input_sizes,
                                       const c10d::AllToAllOptions& options) {
  return collective({OpType::ALLTOALL_BASE, "tutti:all_to_all"}, input, options, [&](Batch& batch) {
    const Encoding encoding(input);
    const Counts received = counts_of_rows("output", output, output_sizes, encoding, getSize());
    const Counts sent = counts_of_rows("input", input, input_sizes, encoding, getSize());
    if (!output_sizes.empty() || !input_sizes.empty())
      return add_all_to_all_v(batch, {output, received}, {input, sent}, encoding);
    expect_elements("output", output.numel(), input.numel());
    const Buffer to = batch.output(output, encoding);
    const Buffer from = batch.input(input, encoding, to, 0);
    batch.calls.emplace_back(
        [=, count = sent[0], type = encoding.type](tuttiComm_t comm, tuttiStream_t stream) {
          tuttiAlltoAll(from.data, to.data, count, type, comm, stream);
        });
  });
}

Backend::Result Backend::alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& options) {
  return collective({OpType::ALLTOALL, "tutti:all_to_all"}, inputs, options, [&](Batch& batch) {
    const Encoding encoding(inputs[0]);
    add_all_to_all_v(batch, {outputs, counts_in("output", outputs, encoding, getSize())},
                     {inputs, counts_in("input", inputs, encoding, getSize())}, encoding);
  });
}

// As with NCCL, a transfer of CUDA tensors has no tag.
Backend::Result Backend::send(Tensors& tensors, int peer, int tag) {
  const at::Tensor& tensor = only(tensors);
  return run(tensor.device(), {{OpType::SEND, "tutti:send"}, tensors, kNoTimeout, false}, [&](Batch& batch) {
    const Encoding encoding(tensor);
    std::byte* data = batch.in_place(tensor, encoding, true, false).data;
    batch.has_sends = true;
    batch.calls.emplace_back([=, on_host = tensor.is_cpu(), count = encoding.count(tensor.numel()),
                              type = encoding.type](tuttiComm_t comm, tuttiStream_t stream) {
      on_host ? tuttiSendTagged(data, count, type, peer, tag, comm)
              : tuttiSend(data, count, type, peer, comm, stream);
    });
  });
}

Backend::Result Backend::recv(Tensors& tensors, int peer, int tag) {
  const at::Tensor& tensor = only(tensors);
  const Operation operation = peer == TUTTI_ANY_RANK ? Operation{OpType::RECVANYSOURCE, "tutti:recvAnySource"}
                                                     : Operation{OpType::RECV, "tutti:recv"};
  return run(tensor.device(), {operation, tensors, kNoTimeout, false}, [&](Batch& batch) {
    TORCH_CHECK_VALUE(tensor.is_cpu() || peer != TUTTI_ANY_RANK,
                      "tutti: only a CPU tensor can be received from any rank. Name the source.");
    const Encoding encoding(tensor);
    std::byte* data = batch.output(tensor, encoding).data;
    batch.has_receives = true;
    batch.source = peer;
    batch.calls.emplace_back([=, source = &batch.source, on_host = tensor.is_cpu(),
                              count = encoding.count(tensor.numel()),
                              type = encoding.type](tuttiComm_t comm, tuttiStream_t stream) {
      on_host ? tuttiRecvTagged(data, count, type, peer, tag, source, comm)
              : tuttiRecv(data, count, type, peer, comm, stream);
    });
  });
}

Backend::Result Backend::barrier(const c10d::BarrierOptions& options) {
  refuse_if_coalescing("a barrier");
  if (const std::shared_ptr<Gpu> gpu = group()->gpu()) {
    gpu->drain();
    gpu->check();
  }
  return run(at::kCPU, {{OpType::BARRIER, "tutti:barrier"}, {}, options.timeout, !options.asyncOp},
             [](Batch& batch) {
               batch.has_collectives = true;
               batch.calls.emplace_back([](tuttiComm_t comm, tuttiStream_t) { tuttiBarrier(comm); });
             });
}

// Rank 0 hears from the others and then answers, so it knows which are missing. A barrier that has timed out
// leaves messages behind, so it fails the group. Programs look for Gloo's phrases in these errors.
void Backend::monitoredBarrier(const c10d::BarrierOptions& options, bool names_all) {
  refuse_if_coalescing("a barrier");
  const std::shared_ptr<Group> current = group();
  const Milliseconds limit = options.timeout < kNoTimeout ? current->timeout() : options.timeout;
  const std::vector<std::int64_t>& global = current->label->global_ranks();
  Tensors nothing{at::empty({0})};
  std::vector<std::pair<int, Result>> heard;
  for (int peer = getRank() == 0 ? 1 : 0; peer < (getRank() == 0 ? getSize() : 1); ++peer)
    heard.emplace_back(peer, recv(nothing, peer, kMonitoringTag));
  if (getRank() != 0) {
    send(nothing, 0, kMonitoringTag);
    try {
      heard.front().second->wait();
    } catch (const c10::DistBackendError& error) {
      C10_THROW_ERROR(
          DistBackendError,
          c10::str(error.msg(), " Rank ", global[getRank()], " successfully reached monitoredBarrier, ",
                   "but received errors while waiting for send/recv from rank ", global[0], "."));
    }
    return;
  }
  poll(
      [&] { return std::ranges::all_of(heard, [](const auto& each) { return each.second->isCompleted(); }); },
      limit);
  std::vector<std::int64_t> late;
  for (const auto& [peer, work] : heard) {
    if (!work->isCompleted() && (names_all || late.empty())) late.push_back(global[peer]);
  }
  for (const auto& [peer, work] : heard) static_cast<HostWork&>(*work).expire();
  TORCH_CHECK_WITH(DistBackendError, late.empty(), "tutti: ", current->label->title(),
                   names_all ? ": Ranks " : ": Rank ", c10::Join(", ", late),
                   " failed to pass monitoredBarrier in ", Seconds(limit).count(), " s. Rank ", global[0],
                   " timed out in monitoredBarrier, so the group has failed.");
  for (const auto& [peer, work] : heard) work->wait();
  for (const auto& [peer, work] : heard) send(nothing, peer, kMonitoringTag)->wait();
}

}  // namespace tutti::pytorch
