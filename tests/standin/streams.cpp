#include "tests/standin/streams.hpp"

using namespace tutti::standin;

namespace {

struct DeviceStreams {
  std::shared_ptr<Stream> legacy;
  std::map<std::uintptr_t, OperationPtr> blocking_tails;  // those that the legacy stream has yet to follow
};

auto& streams() { return immortal<Table<cudaStream_t, Stream, &Live::streams>>(); }
auto& events() { return immortal<Table<cudaEvent_t, Event, &Live::events>>(); }

DeviceStreams& streams_of(int device) {
  DeviceStreams& found = immortal<std::map<int, DeviceStreams>>()[device];
  if (!found.legacy)
    found.legacy = std::make_shared<Stream>(Stream{number(cudaStreamLegacy), device, true, true});
  return found;
}

void create_stream(cudaStream_t* handle, unsigned flags) {
  require(handle != nullptr && (flags == cudaStreamDefault || flags == cudaStreamNonBlocking));
  const auto stream = std::make_shared<Stream>(Stream{0, this_thread().device, flags == cudaStreamDefault});
  *handle = streams().add(stream);
  stream->id = number(*handle);
}

void create_event(cudaEvent_t* handle, unsigned flags) {
  require(handle != nullptr && (flags & ~(cudaEventBlockingSync | cudaEventDisableTiming)) == 0);
  *handle = events().add(
      std::make_shared<Event>(Event{this_thread().device, (flags & cudaEventDisableTiming) == 0}));
}

std::shared_ptr<Stream> uncaptured(cudaStream_t handle) {
  auto stream = find_stream(handle);
  if (stream->captured.capture) spoil(*stream->captured.capture, cudaErrorStreamCaptureUnsupported);
  return stream;
}

// What a synchronisation with the stream waits for.
OperationPtr end_of(cudaStream_t handle) {
  const auto stream = uncaptured(handle);
  refuse_if_capture_forbids();
  if (!stream->legacy) return stream->tail;
  refuse_if_blocking_stream_captures(stream->device);
  auto& tails = streams_of(stream->device).blocking_tails;
  std::erase_if(tails, [](const auto& entry) { return entry.second->done; });
  return tails.empty() ? stream->tail
                       : enqueue(*stream, {"the NULL stream's synchronisation", stream->device});
}

OperationPtr record_of(cudaEvent_t handle) {
  const auto event = events().at(handle);
  if (const auto& capture = event->captured.capture) {
    require(!capture->streams.empty());
    spoil(*capture, cudaErrorCapturedEvent);
  }
  refuse_if_capture_forbids();
  return event->recorded;
}

void record(cudaEvent_t event_handle, cudaStream_t stream_handle, unsigned flags) {
  const auto event = events().at(event_handle);
  const auto stream = find_stream(stream_handle);
  require(event->device == stream->device, cudaErrorInvalidResourceHandle);
  const Work work{"an event's record", stream->device};
  if (flags == cudaEventRecordExternal) {
    require(stream->captured.capture != nullptr, cudaErrorIllegalState);
    return capture_node(*stream, {.work = work, .records = event});
  }
  require(flags == cudaEventRecordDefault);
  if (stream->captured.capture)
    require(!stream->captured.capture->invalidated, cudaErrorStreamCaptureInvalidated);
  else
    event->recorded = enqueue(*stream, work);
  event->captured = stream->captured;
}

}  // namespace

std::shared_ptr<Stream> tutti::standin::find_stream(cudaStream_t handle) {
  const int device = this_thread().device;
  if (!handle || handle == cudaStreamLegacy) return streams_of(device).legacy;
  if (handle != cudaStreamPerThread) return streams().at(handle);
  thread_local std::map<int, std::uintptr_t> own_ids;
  const std::uintptr_t id = own_ids.try_emplace(device, ++runtime().last_handle).first->second;
  auto& stream = immortal<std::map<std::uintptr_t, std::shared_ptr<Stream>>>()[id];
  if (!stream) stream = std::make_shared<Stream>(Stream{id, device});
  return stream;
}

std::shared_ptr<Event> tutti::standin::find_event(cudaEvent_t handle) { return events().at(handle); }

OperationPtr tutti::standin::enqueue(Stream& stream, Work work, const OperationPtr& also_after) {
  if (stream.captured.capture) {
    capture_node(stream, {std::move(work)});
    return nullptr;
  }
  DeviceStreams& device = streams_of(stream.device);
  std::vector<OperationPtr> after{stream.tail, also_after};
  if (stream.legacy) {
    refuse_if_blocking_stream_captures(stream.device);
    for (const auto& [id, tail] : std::exchange(device.blocking_tails, {})) after.push_back(tail);
  } else if (stream.blocking) {
    after.push_back(device.legacy->tail);
  }
  if (work.kernel) ++runtime().launches;
  stream.tail = submit(std::move(work), stream.id, after);
  if (stream.blocking && !stream.legacy) device.blocking_tails[stream.id] = stream.tail;
  return stream.tail;
}

cudaError_t cudaStreamCreate(cudaStream_t* pStream) {
  return runtime_call([&] { create_stream(pStream, cudaStreamDefault); });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* pStream, unsigned flags) {
  return runtime_call([&] { create_stream(pStream, flags); });
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* pStream, unsigned flags, int /*priority*/) {
  return runtime_call([&] { create_stream(pStream, flags); });
}

// Priorities are not modelled, so the range has one value.
cudaError_t cudaDeviceGetStreamPriorityRange(int* leastPriority, int* greatestPriority) {
  return runtime_call([&] { out(leastPriority) = out(greatestPriority) = 0; });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return runtime_call([&] { streams().remove(stream); });
}

cudaError_t cudaStreamGetFlags(cudaStream_t hStream, unsigned* flags) {
  return runtime_call(
      [&] { out(flags) = find_stream(hStream)->blocking ? cudaStreamDefault : cudaStreamNonBlocking; });
}

cudaError_t cudaStreamGetId(cudaStream_t hStream, unsigned long long* streamId) {
  return runtime_call([&] {
    const auto stream = uncaptured(hStream);
    out(streamId) = stream->id * most_devices + stream->device;
  });
}

cudaError_t cudaStreamGetDevice(cudaStream_t hStream, int* device) {
  return runtime_call([&] { out(device) = uncaptured(hStream)->device; });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return runtime_call([&] { await(end_of(stream)); });
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return runtime_call([&] { return finished(end_of(stream)) ? cudaSuccess : cudaErrorNotReady; });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return runtime_call([&] {
    const auto waiter = find_stream(stream);
    const auto awaited = events().at(event);
    const Work work{"a wait for an event", waiter->device};
    if (flags == cudaEventWaitExternal) {
      require(waiter->captured.capture != nullptr, cudaErrorIllegalState);
      return capture_node(*waiter, {.work = work, .awaits = awaited});
    }
    require(flags == cudaEventWaitDefault);
    if (waiter->captured.capture || awaited->captured.capture) return capture_wait(waiter, *awaited);
    enqueue(*waiter, work, awaited->recorded);
  });
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t fn, void* userData) {
  return runtime_call([&] {
    require(fn != nullptr);
    const auto target = find_stream(stream);
    enqueue(*target, {.what = "a host function",
                      .device = target->device,
                      .action = [=] { fn(userData); },
                      .callback = true});
  });
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  return runtime_call([&] { create_event(event, cudaEventDefault); });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return runtime_call([&] { create_event(event, flags); });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return runtime_call([&] {
    events().at(event)->destroyed = true;
    events().remove(event);
  });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return runtime_call([&] { record(event, stream, cudaEventRecordDefault); });
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  return runtime_call([&] { record(event, stream, flags); });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return runtime_call([&] { return finished(record_of(event)) ? cudaSuccess : cudaErrorNotReady; });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return runtime_call([&] { await(record_of(event)); });
}

cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t start, cudaEvent_t end) {
  return runtime_call([&] {
    const OperationPtr first = record_of(start);
    const OperationPtr last = record_of(end);
    require(first && last && events().at(start)->timed && events().at(end)->timed &&
                first->work.device == last->work.device,
            cudaErrorInvalidResourceHandle);
    if (!finished(first) || !finished(last)) return cudaErrorNotReady;
    out(ms) = std::chrono::duration<float, std::milli>(last->time - first->time).count();
    return cudaSuccess;
  });
}
