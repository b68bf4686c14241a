#include <dnnl.h>

#include "simd/loops.hpp"

namespace ideep {

static Loops select_loops() {
    Loops chosen{};
    fill_baseline(chosen);
#ifdef __x86_64__
    const auto allowed = [](dnnl_cpu_isa_t isa) {
        return (dnnl_get_effective_cpu_isa() & isa) == isa;
    };
    if (allowed(dnnl_cpu_isa_avx512_core)) {
        fill_avx512(chosen);
    } else if (allowed(dnnl_cpu_isa_avx2) && __builtin_cpu_supports("fma")) {
        fill_avx2(chosen);
    }
#endif
    return chosen;
}

const Loops& loops() {
    static const Loops chosen = select_loops();
    return chosen;
}

}  // namespace ideep
