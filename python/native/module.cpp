// tutti.Communicator. python/tutti/_native.pyi documents it.
#include <fmt/core.h>
#include <nanobind/stl/chrono.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "array.hpp"
#include "communicator.hpp"

namespace tutti::python {
namespace {

using namespace nb::literals;
using Counts = std::optional<nb::iterable>;
using Stream = nb::handle;
using Device = std::optional<int>;
using Timeout = std::optional<std::variant<double, std::chrono::duration<double>>>;
using Owned = std::unique_ptr<Communicator>;
constexpr Array::Access kRead = Array::Access::read;
constexpr Array::Access kWrite = Array::Access::write;

tuttiStream_t handle_of(Stream stream) {
  if (stream.is_none()) return nullptr;
  const nb::object number =
      nb::hasattr(stream, "__cuda_stream__") ? stream.attr("__cuda_stream__")()[1] : nb::borrow(stream);
  std::uintptr_t handle = 0;
  if (!nb::try_cast(number, handle))
    throw nb::type_error("stream must be a CUDA stream, the number of its cudaStream_t, or None.");
  return std::bit_cast<tuttiStream_t>(handle);
}

template <typename Integer>
std::vector<Integer> integers_in(const nb::iterable& items, const char* what) {
  std::vector<Integer> integers;
  for (const nb::handle item : items) {
    if (!nb::try_cast(item, integers.emplace_back()))
      throw nb::value_error(fmt::format("{} is not {}.", nb::repr(item).c_str(), what).c_str());
  }
  return integers;
}

Communicator::Options options_of(Device device, const Timeout& timeout) {
  if (!timeout) return {device, std::nullopt};
  return {device,
          std::visit([](auto time) { return std::chrono::duration<double>(time).count(); }, *timeout)};
}

tuttiRedOp_t operator_for(std::string_view name, const Array& array) {
  using Named = std::pair<std::string_view, tuttiRedOp_t>;
  constexpr std::array<Named, 8> kOperators{{{"sum", tuttiSum},
                                             {"prod", tuttiProd},
                                             {"max", tuttiMax},
                                             {"min", tuttiMin},
                                             {"avg", tuttiAvg},
                                             {"and", tuttiBitAnd},
                                             {"or", tuttiBitOr},
                                             {"xor", tuttiBitXor}}};
  const auto* found = std::ranges::find_if(kOperators, [&](const Named& each) {
    return std::ranges::equal(each.first, name, [](char a, unsigned char b) { return a == std::tolower(b); });
  });
  if (found == kOperators.end())
    throw nb::value_error(
        fmt::format("op is \"{}\", but must be sum, prod, max, min, avg, and, or or xor.", name).c_str());
  array.expect_reducible(found->second);
  return found->second;
}

// Checks the counts against the array that holds those blocks, and returns them in the library's elements.
std::vector<std::size_t> blocks_of(const Communicator& comm, const Array& whole, const Array& other,
                                   const nb::iterable& given) {
  std::vector<std::size_t> counts = integers_in<std::size_t>(given, "a count of elements");
  if (std::ssize(counts) != comm.size)
    throw nb::value_error(fmt::format("there are {} counts for {} ranks.", counts.size(), comm.size).c_str());
  // The bound keeps the sum from wrapping round.
  whole.expect_like(other, std::max(std::reduce(counts.begin(), counts.end()), std::ranges::max(counts)));
  for (std::size_t& count : counts) count = whole.count_of(count);
  return counts;
}

// Likewise for blocks of which `own` is this rank's. The result is empty if they are even.
std::vector<std::size_t> blocks_with(const Communicator& comm, const Array& whole, const Array& own,
                                     const Counts& counts) {
  if (!counts) {
    whole.expect_like(own, own.elements() * comm.size);
    return {};
  }
  std::vector<std::size_t> blocks = blocks_of(comm, whole, own, *counts);
  own.expect_like(whole, blocks[comm.rank] / std::max<std::size_t>(whole.count_of(1), 1));
  return blocks;
}

void broadcast(Communicator& comm, nb::handle object, int root, Stream stream) {
  const Array array(object, "array", root == comm.rank ? kRead : kWrite);
  comm.run([&, on = handle_of(stream)](tuttiComm_t handle) {
    tuttiBcast(array.data(), array.count(), array.type(), root, handle, on);
  });
}

// Without a root it is an all-reduce.
void reduce(Communicator& comm, nb::handle object, std::optional<int> root, std::string_view op,
            nb::handle out, Stream stream) {
  const bool receives = root.value_or(comm.rank) == comm.rank;
  const Array array(object, "array", receives && out.is_none() ? kWrite : kRead);
  std::optional<Array> output;
  if (receives && !out.is_none()) output.emplace(out, "out", kWrite).expect_like(array, array.elements());
  void* to = output ? output->data() : array.data();
  const tuttiRedOp_t known = operator_for(op, array);
  comm.run([&, on = handle_of(stream)](tuttiComm_t handle) {
    root ? tuttiReduce(array.data(), to, array.count(), array.type(), known, *root, handle, on)
         : tuttiAllReduce(array.data(), to, array.count(), array.type(), known, handle, on);
  });
}

void all_gather(Communicator& comm, nb::handle object, nb::handle out, const Counts& counts, Stream stream) {
  const Array array(object, "array", kRead);
  const Array output(out, "out", kWrite);
  const std::vector<std::size_t> blocks = blocks_with(comm, output, array, counts);
  comm.run([&, on = handle_of(stream)](tuttiComm_t handle) {
    counts ? tuttiAllGatherV(array.data(), output.data(), blocks.data(), array.type(), handle, on)
           : tuttiAllGather(array.data(), output.data(), array.count(), array.type(), handle, on);
  });
}

void reduce_scatter(Communicator& comm, nb::handle object, nb::handle out, std::string_view op,
                    const Counts& counts, Stream stream) {
  const Array array(object, "array", kRead);
  const Array output(out, "out", kWrite);
  const std::vector<std::size_t> blocks = blocks_with(comm, array, output, counts);
  const tuttiRedOp_t known = operator_for(op, array);
  comm.run([&, on = handle_of(stream)](tuttiComm_t handle) {
    counts ? tuttiReduceScatterV(array.data(), output.data(), blocks.data(), array.type(), known, handle, on)
           : tuttiReduceScatter(array.data(), output.data(), output.count(), array.type(), known, handle, on);
  });
}

void gather(Communicator& comm, nb::handle object, nb::handle out, int root, Stream stream) {
  const Array array(object, "array", kRead);
  std::optional<Array> output;
  if (root == comm.rank) blocks_with(comm, output.emplace(out, "out", kWrite), array, {});
  comm.run([&, on = handle_of(stream)](tuttiComm_t handle) {
    tuttiGather(array.data(), output ? output->data() : nullptr, array.count(), array.type(), root, handle,
                on);
  });
}

void scatter(Communicator& comm, nb::handle object, nb::handle out, int root, Stream stream) {
  const Array output(out, "out", kWrite);
  std::optional<Array> array;
  if (root == comm.rank) blocks_with(comm, array.emplace(object, "array", kRead), output, {});
  comm.run([&, on = handle_of(stream)](tuttiComm_t handle) {
    tuttiScatter(array ? array->data() : nullptr, output.data(), output.count(), output.type(), root, handle,
                 on);
  });
}

void all_to_all(Communicator& comm, nb::handle object, nb::handle out, const Counts& send_counts,
                const Counts& recv_counts, Stream stream) {
  const Array array(object, "array", kRead);
  const Array output(out, "out", kWrite);
  if (send_counts.has_value() != recv_counts.has_value())
    throw nb::value_error("pass both send_counts and recv_counts, or neither.");
  if (send_counts && recv_counts) {
    const std::vector<std::size_t> sent = blocks_of(comm, array, output, *send_counts);
    const std::vector<std::size_t> received = blocks_of(comm, output, array, *recv_counts);
    return comm.run([&, on = handle_of(stream)](tuttiComm_t handle) {
      tuttiAlltoAllV(array.data(), sent.data(), output.data(), received.data(), array.type(), handle, on);
    });
  }
  if (array.elements() % comm.size != 0)
    throw nb::value_error(
        fmt::format("array's {} elements do not divide among {} ranks.", array.elements(), comm.size)
            .c_str());
  output.expect_like(array, array.elements());
  comm.run([&, on = handle_of(stream)](tuttiComm_t handle) {
    tuttiAlltoAll(array.data(), output.data(), array.count() / comm.size, array.type(), handle, on);
  });
}

void send(Communicator& comm, nb::handle object, int peer, std::optional<int> tag, Stream stream) {
  const Array array(object, "array", kRead);
  comm.run([&, on = handle_of(stream)](tuttiComm_t handle) {
    tag ? tuttiSendTagged(array.data(), array.count(), array.type(), peer, *tag, handle)
        : tuttiSend(array.data(), array.count(), array.type(), peer, handle, on);
  });
}

int recv(Communicator& comm, nb::handle out, std::optional<int> peer, std::optional<int> tag, Stream stream) {
  const Array output(out, "out", kWrite);
  if (!peer && !tag) throw nb::value_error("a receive from any rank needs a tag, as does its send.");
  int source = peer.value_or(TUTTI_ANY_RANK);
  comm.run([&, on = handle_of(stream)](tuttiComm_t handle) {
    tag ? tuttiRecvTagged(output.data(), output.count(), output.type(), source, *tag, &source, handle)
        : tuttiRecv(output.data(), output.count(), output.type(), source, handle, on);
  });
  return source;
}

void send_recv(Communicator& comm, nb::handle object, int to, nb::handle out, int source, Stream stream) {
  const Array array(object, "array", kRead);
  const Array output(out, "out", kWrite);
  comm.run([&, on = handle_of(stream)](tuttiComm_t handle) {
    tuttiSend(array.data(), array.count(), array.type(), to, handle, on);
    tuttiRecv(output.data(), output.count(), output.type(), source, handle, on);
  });
}

tuttiUniqueId id_from(nb::handle buffer) {
  if (PyObject_CheckBuffer(buffer.ptr()) == 0) throw nb::type_error("id must be the bytes from unique_id().");
  const nb::bytes bytes(buffer);
  tuttiUniqueId id;
  if (bytes.size() != sizeof id)
    throw nb::value_error(fmt::format("id has {} bytes, but must have {}.", bytes.size(), sizeof id).c_str());
  std::memcpy(&id, bytes.data(), sizeof id);
  return id;
}

// A communicator's id is for growing it.
nb::bytes new_id(const Communicator* comm) {
  tuttiUniqueId id;
  check(comm ? tuttiCommGetUniqueId(comm->handle(), &id) : tuttiGetUniqueId(&id));
  return nb::bytes(&id, sizeof id);
}

Owned child_of(Communicator& parent, const Communicator::Start& start) {
  auto child = std::make_unique<Communicator>(Communicator::Options{}, start, &parent);
  return child->handle() ? std::move(child) : nullptr;
}

void bind_lifecycle(nb::class_<Communicator>& type) {
  const auto device = "device"_a = nb::none();
  const auto timeout = "timeout"_a = nb::none();
  type.def(
          "__init__",
          [](Communicator* self, nb::handle id, int rank, int size, Device gpu, const Timeout& seconds) {
            new (self) Communicator(options_of(gpu, seconds),
                                    [=, id = id_from(id)](tuttiComm_t* comm, tuttiConfig_t* config) {
                                      return tuttiCommInitRankConfig(comm, size, id, rank, config);
                                    });
          },
          "id"_a, "rank"_a, "size"_a, nb::kw_only(), device, timeout)
      .def_static(
          "from_env",
          [](Device gpu, const Timeout& seconds) {
            return std::make_unique<Communicator>(options_of(gpu, seconds), tuttiCommInitFromEnv);
          },
          nb::kw_only(), device, timeout)
      .def_static(
          "join",
          [](nb::handle id, int rank, int size, Device gpu, const Timeout& seconds) {
            return std::make_unique<Communicator>(
                options_of(gpu, seconds), [=, id = id_from(id)](tuttiComm_t* comm, tuttiConfig_t* config) {
                  return tuttiCommGrow(nullptr, size, &id, rank, comm, config);
                });
          },
          "id"_a, "rank"_a, "size"_a, nb::kw_only(), device, timeout)
      .def_static("unique_id", [] { return new_id(nullptr); })
      .def("grow_id", [](const Communicator& self) { return new_id(&self); })
      .def(
          "split",
          [](Communicator& self, std::optional<int> color, int key) {
            return child_of(self, [&](tuttiComm_t* comm, tuttiConfig_t* config) {
              return tuttiCommSplit(self.handle(), color.value_or(TUTTI_SPLIT_NOCOLOR), key, comm, config);
            });
          },
          "color"_a.none(), "key"_a = 0)
      .def(
          "shrink",
          [](Communicator& self, const nb::iterable& ranks) {
            std::vector<int> excluded = integers_in<int>(ranks, "a rank");
            return child_of(self, [&](tuttiComm_t* comm, tuttiConfig_t* config) {
              return tuttiCommShrink(self.handle(), excluded.data(), static_cast<int>(excluded.size()), comm,
                                     config, TUTTI_SHRINK_DEFAULT);
            });
          },
          "excluded"_a)
      .def(
          "grow",
          [](Communicator& self, int size) {
            return child_of(self, [&](tuttiComm_t* comm, tuttiConfig_t* config) {
              return tuttiCommGrow(self.handle(), size, nullptr, -1, comm, config);
            });
          },
          "size"_a)
      .def("close", &Communicator::close)
      .def("abort", &Communicator::abort)
      .def("__enter__", [](nb::handle self) { return self; })
      .def(
          "__exit__",
          [](Communicator& self, nb::handle error, const nb::args&) {
            error.is_none() ? self.close() : self.abort();
          },
          "error"_a.none(), "rest"_a)
      .def_ro("rank", &Communicator::rank)
      .def_ro("size", &Communicator::size)
      .def_prop_ro("local_rank",
                   [](const Communicator& self) {
                     int rank = 0;
                     check(tuttiCommLocalRank(self.handle(), &rank));
                     return rank;
                   })
      .def_prop_ro("failed_ranks", &Communicator::failed_ranks)
      .def("check", [](const Communicator& self) {
        tuttiResult_t state = tuttiSuccess;
        check(tuttiCommGetAsyncError(self.handle(), &state));
        check(state, self.handle());
      });
}

void bind_calls(nb::class_<Communicator>& type) {
  const auto stream = "stream"_a = nb::none();
  const auto root = "root"_a = 0;
  const auto op = "op"_a = "sum";
  const auto counts = "counts"_a = nb::none();
  const auto tag = "tag"_a = nb::none();
  const auto optional_out = "out"_a = nb::none();
  type.def("broadcast", broadcast, "array"_a, root, nb::kw_only(), stream)
      .def(
          "all_reduce",
          [](Communicator& self, nb::handle array, std::string_view name, nb::handle out, Stream on) {
            reduce(self, array, std::nullopt, name, out, on);
          },
          "array"_a, op, nb::kw_only(), optional_out, stream)
      .def(
          "reduce",
          [](Communicator& self, nb::handle array, int to, std::string_view name, nb::handle out, Stream on) {
            reduce(self, array, to, name, out, on);
          },
          "array"_a, root, op, nb::kw_only(), optional_out, stream)
      .def("all_gather", all_gather, "array"_a, "out"_a, nb::kw_only(), counts, stream)
      .def("reduce_scatter", reduce_scatter, "array"_a, "out"_a, op, nb::kw_only(), counts, stream)
      .def("gather", gather, "array"_a, "out"_a.none(), root, nb::kw_only(), stream)
      .def("scatter", scatter, "array"_a.none(), "out"_a, root, nb::kw_only(), stream)
      .def("all_to_all", all_to_all, "array"_a, "out"_a, nb::kw_only(), "send_counts"_a = nb::none(),
           "recv_counts"_a = nb::none(), stream)
      .def("barrier", [](Communicator& self) { self.run(tuttiBarrier); })
      .def("send", send, "array"_a, "peer"_a, nb::kw_only(), tag, stream)
      .def("recv", recv, "out"_a, "peer"_a = nb::none(), nb::kw_only(), tag, stream)
      .def("send_recv", send_recv, "array"_a, "to"_a, "out"_a, "source"_a, nb::kw_only(), stream);
}

void bind_error(nb::module_& module) {
  PyObject* type = PyErr_NewException("tutti.Error", PyExc_RuntimeError, nullptr);
  module.attr("Error") = nb::steal(type);
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* error_type) {
        try {
          std::rethrow_exception(thrown);
        } catch (const Failure& failure) {
          const nb::handle its_type(static_cast<PyObject*>(error_type));
          const nb::object error = its_type(nb::steal(PyUnicode_DecodeFSDefault(failure.what())));
          error.attr("failed_ranks") = failure.failed_ranks;
          PyErr_SetObject(its_type.ptr(), error.ptr());
        }
      },
      type);
}

}  // namespace
}  // namespace tutti::python

NB_MODULE(_native, module) {
  // A communicator may well be alive when Python ends.
  nanobind::set_leak_warnings(false);
  nanobind::class_<tutti::python::Communicator> type(module, "Communicator");
  tutti::python::bind_error(module);
  tutti::python::bind_lifecycle(type);
  tutti::python::bind_calls(type);
}
