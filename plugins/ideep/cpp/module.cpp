#include <nanobind/nanobind.h>

#include "bridge.hpp"
#include "onednn.hpp"

namespace nb = nanobind;
using namespace kusari;

template <class Body>
static auto in_nanobind(const Body& body) {
    try {
        return body();
    } catch (const PythonError&) {
        throw nb::python_error();
    }
}

NB_MODULE(_kernels, module) {
    in_nanobind(initialize);
    use_onednn();
    guard_cache_in_forks();

    module.def("bind", [](bool always, nb::callable decline) {
        return in_nanobind([&] {
            const auto bind = [&](const Kernels& kernels) {
                return nb::steal(bind_kernels(kernels, always, decline.ptr()).release());
            };
            return bind(shared_kernels()) | bind(own_kernels());
        });
    });
    module.def("onednn_version", [] {
        const dnnl_version_t& version = *dnnl_version();
        return nb::make_tuple(version.major, version.minor, version.patch);
    });
    module.def("instruction_set", [] { return loops().name; });
    module.def("thread_count", thread_count);
    module.def("set_thread_count", [](int count) {
        if (count < 1 || count > 1024) throw nb::value_error("expected 1 to 1024 threads");
        set_thread_count(count);
    });
    module.def("usage", [] {
        const PoolUsage pool = pool_usage();
        return nb::make_tuple(pool.live, pool.idle, pool.limit, cached_primitives(),
                              primitive_capacity());
    });
    module.def("set_pool_limit", set_pool_limit);
    module.def("release", [] {
        forget_primitives();
        empty_pool();
    });
}
