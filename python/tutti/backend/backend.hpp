// The backend of torch.distributed, for CPU and CUDA tensors.
#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "group.hpp"

namespace tutti::pytorch {

class Backend final : public c10d::Backend {
 public:
  using Result = c10::intrusive_ptr<c10d::Work>;
  using Tensors = std::vector<at::Tensor>;

  struct Identity {
    std::string name;
    std::vector<std::int64_t> global_ranks;  // empty if they are the group's own
  };
  // Returns when all ranks have joined. With `reconfigures`, they join only in reconfigure().
  Backend(c10::intrusive_ptr<c10d::Store> store, int rank, int size, Milliseconds timeout, Identity identity,
          bool reconfigures);
  explicit Backend(std::shared_ptr<Group> group);
  ~Backend() override;

  // These are in lifecycle.cpp.

  // NOLINTNEXTLINE(readability-const-return-type)
  const std::string getBackendName() const override { return "tutti"; }
  c10::intrusive_ptr<Options> getBackendOptions() override { return options_; }
  void setTimeout(Milliseconds timeout) override;
  void setSequenceNumberForGroup() override {}
  std::uint64_t getSequenceNumberForGroup() override { return sequence_number_; }
  c10d::ErrorType getError() override;
  // These are ranks of this group.
  std::vector<int> failed_ranks() const { return group()->host->communicator().failed_ranks(); }
  void eagerConnectSingleDevice(at::Device device) override;
  void waitForPendingWorks() override;
  void enableCollectivesTiming() override {}  // Gloo ignores this too
  void shutdown() override;
  void abort() override;

  bool supportsSplitting() const override { return true; }
  c10::intrusive_ptr<c10d::Backend> split(const c10::intrusive_ptr<c10d::Store>& store,
                                          const std::vector<int>& ranks,
                                          const c10::intrusive_ptr<Options>& options) override;
  c10::intrusive_ptr<c10d::Backend> merge(const c10::intrusive_ptr<c10d::Store>& store,
                                          const c10::intrusive_ptr<Options>& options, const int& rank,
                                          const int& size) override;
  bool supportsShrinking() const override { return true; }
  c10::intrusive_ptr<c10d::Backend> shrink(const std::vector<std::int64_t>& excluded, int flags,
                                           const c10::intrusive_ptr<Options>& options) override;
#ifdef C10D_BACKEND_HAS_RECONFIGURE
  bool supportsReconfigure() const override { return true; }
  c10d::ReconfigureHandle get_reconfigure_handle() const override { return handle_; }
  Result reconfigure(const c10d::ReconfigureOptions& options) override;
#endif

  bool supportsCoalescing() const override;
  void startCoalescing() override;
  Result endCoalescing() override;

  // These are in collectives.cpp. Where PyTorch has renamed one, its new name calls the old.

  Result broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override;
  Result allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override;
  Result allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) override;
  Result allreduce_coalesced(Tensors& tensors, const c10d::AllreduceCoalescedOptions& options) override;
  Result reduce(Tensors& tensors, const c10d::ReduceOptions& options) override;
  Result allgather(std::vector<Tensors>& outputs, Tensors& inputs,
                   const c10d::AllgatherOptions& options) override;
  Result _allgather_base(at::Tensor& output, at::Tensor& input,
                         const c10d::AllgatherOptions& options) override;
  Result allgather_coalesced(std::vector<Tensors>& outputs, Tensors& inputs,
                             const c10d::AllgatherOptions& options) override;
  Result allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                         const c10d::AllgatherOptions& options) override;
  Result gather(std::vector<Tensors>& outputs, Tensors& inputs, const c10d::GatherOptions& options) override;
  // Older versions of PyTorch lack this one.
  // NOLINTNEXTLINE(modernize-use-override, clang-diagnostic-inconsistent-missing-override)
  Result gather_into_tensor(at::Tensor& output, at::Tensor& input, const c10d::GatherOptions& options);
  Result scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                 const c10d::ScatterOptions& options) override;
  Result reduce_scatter(Tensors& outputs, std::vector<Tensors>& inputs,
                        const c10d::ReduceScatterOptions& options) override;
  Result _reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                              const c10d::ReduceScatterOptions& options) override;
  Result reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                         const c10d::ReduceScatterOptions& options) override;
  Result alltoall_base(at::Tensor& output, at::Tensor& input, std::vector<std::int64_t>& output_sizes,
                       std::vector<std::int64_t>& input_sizes, const c10d::AllToAllOptions& options) override;
  Result alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& options) override;
  Result send(Tensors& tensors, int peer, int tag) override;
  Result recv(Tensors& tensors, int peer, int tag) override;
  Result recvAnysource(Tensors& tensors, int tag) override { return recv(tensors, TUTTI_ANY_RANK, tag); }
  Result barrier(const c10d::BarrierOptions& options) override;
  void monitoredBarrier(const c10d::BarrierOptions& options, bool names_all) override;

 private:
  [[nodiscard]] std::shared_ptr<Group> group() const;
  // The result is null before the first reconfigure.
  [[nodiscard]] std::shared_ptr<Group> group_if_any() const;
  void refuse_if_coalescing(const char* call);
  void adopt(std::shared_ptr<Group> group);
  c10::intrusive_ptr<Work> new_work(at::Device device, Work::Request request);
  // Has `fill` add to a new work and submits that, or has it add to the work that is being coalesced.
  Result run(at::Device device, const Work::Request& request, c10::function_ref<void(Batch&)> fill);
  template <typename CallOptions>
  Result collective(Operation operation, at::TensorList inputs, const CallOptions& options,
                    c10::function_ref<void(Batch&)> fill);

  const c10::intrusive_ptr<c10d::Store> store_;
  const Identity identity_;
  const c10::intrusive_ptr<Options> options_;
  const std::string handle_;
  mutable std::mutex mutex_;
  std::shared_ptr<Group> group_;
  std::atomic<bool> is_described_ = false;
  std::atomic<std::uint64_t> sequence_number_ = 0;
  bool is_coalescing_ = false;
  c10::intrusive_ptr<Work> coalesced_;
};

}  // namespace tutti::pytorch
