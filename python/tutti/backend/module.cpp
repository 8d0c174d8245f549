// The Python module. It includes the other sources, since PyTorch's headers take most of the compile time.
// NOLINTBEGIN(bugprone-suspicious-include)
#include "batch.cpp"
#include "collectives.cpp"
#include "communicator.cpp"
#include "group.cpp"
#include "host_work.cpp"
#include "lifecycle.cpp"
#include "stream_work.cpp"
// NOLINTEND(bugprone-suspicious-include)

#include <pybind11/chrono.h>
#include <torch/csrc/utils/pybind.h>

PYBIND11_MODULE(tutti_backend, module) {
  namespace py = pybind11;
  using tutti::pytorch::Backend;
  using tutti::pytorch::Milliseconds;

  py::class_<Backend, c10d::Backend, c10::intrusive_ptr<Backend>>(module, "ProcessGroupTutti")
      .def(py::init([](const c10::intrusive_ptr<c10d::Store>& store, int rank, int size, Milliseconds timeout,
                       const std::string& name, const std::vector<std::int64_t>& global_ranks,
                       bool reconfigures) {
             return c10::make_intrusive<Backend>(store, rank, size, timeout,
                                                 Backend::Identity{name, global_ranks}, reconfigures);
           }),
           py::arg("store"), py::arg("rank"), py::arg("size"), py::arg("timeout") = kBackendDefaultTimeout,
           py::kw_only(), py::arg("name") = "", py::arg("global_ranks") = py::list(),
           py::arg("enable_reconfigure") = false)
      .def_property_readonly("options", &Backend::getBackendOptions)
      .def("_set_default_timeout", &Backend::setTimeout)
      .def("failed_ranks", &Backend::failed_ranks)
      // PyTorch calls this on the ranks that a new group leaves out, which have nothing to do here.
      .def("perform_nocolor_split", [](const Backend&, const py::object& /*device*/) {});
  module.def("leave_all", &tutti::pytorch::Group::leave_all, py::call_guard<py::gil_scoped_release>());
}
