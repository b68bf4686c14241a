// Optimizer steps. All parameters count as one long vector, which the threads share evenly.
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include <array>

#include "call.hpp"

namespace ideep {
namespace {

// The state of a parameter whose gradient stays zero decays into subnormal numbers, on which
// arithmetic is many times slower. While one of these exists, its thread takes them for zero.
class WithoutSubnormals {
#ifdef __x86_64__
public:
    WithoutSubnormals() { _mm_setcsr(saved_ | kFlushToZero | kDenormalsAreZero); }
    ~WithoutSubnormals() { _mm_setcsr(saved_); }

private:
    static constexpr unsigned kFlushToZero = 0x8000, kDenormalsAreZero = 0x40;
    const unsigned saved_ = _mm_getcsr();
#endif
};

constexpr int kGradients = 1;  // the one list that is only read

// The first `Lists` arguments, all checked before anything is written.
template <int Lists>
class Step {
public:
    using Pointers = std::array<float*, Lists>;

    explicit Step(const Call& call) {
        Ref lists[Lists];
        for (int i = 0; i < Lists; ++i) lists[i] = items_of(call[i]);
        const Py_ssize_t count = PyTuple_GET_SIZE(lists[0].get());
        for (Ref& list : lists)
            expect(PyTuple_GET_SIZE(list.get()) == count, "lists of one length");
        for (Py_ssize_t position = 0; position < count; ++position) {
            Entry entry{};
            Dims shape, order;
            for (int i = 0; i < Lists; ++i) {
                PyObject* const item = PyTuple_GET_ITEM(lists[i].get(), position);
                Tensor tensor = i == kGradients ? input_of(item) : target_of(item);
                if (i == 0) shape = tensor.shape, order = tensor.order();
                expect(tensor.shape == shape, "arrays of one shape at each position");
                if (tensor.size) extents_.push_back({tensor.extent(), i != kGradients});
                if (!tensor.is_dense(order)) {
                    if (i != kGradients)
                        throw Unsupported{"a parameter or a state with odd strides"};
                    tensor = copy_of(tensor, order);
                }
                entry.data[i] = tensor.data;
                entry.size = tensor.size;
                owners_.push_back(std::move(tensor.owner));
            }
            entries_.push_back(entry);
            size_ += entry.size;
        }
    }

    // Call body(length, pointers) on each stretch.
    template <class Body>
    Ref run(const Body& body) {
        if (overlaps()) throw Unsupported{"arrays that share memory"};
        parallel_for(size_, Lists, [&](Index begin, Index end, int) {
            [[maybe_unused]] const WithoutSubnormals flushing;
            Index start = 0;
            for (const Entry& entry : entries_) {
                const Index from = std::max<Index>(begin - start, 0);
                const Index to = std::min(end - start, entry.size);
                start += entry.size;
                if (from >= to) continue;
                Pointers pointers = entry.data;
                for (float*& pointer : pointers) pointer += from;
                body(to - from, pointers);
            }
        });
        return none();
    }

private:
    // Whether memory that is written is also reached through another array.
    bool overlaps() {
        std::sort(extents_.begin(), extents_.end());
        const float *touched = nullptr, *written = nullptr;
        for (const auto& [extent, writes] : extents_) {
            if (extent.first < (writes ? touched : written)) return true;
            touched = std::max(touched, extent.second);
            if (writes) written = extent.second;
        }
        return false;
    }

    struct Entry {
        Pointers data;
        Index size;
    };
    std::vector<Entry> entries_;
    std::vector<Ref> owners_;
    std::vector<std::pair<std::pair<const float*, const float*>, bool>> extents_;
    Index size_ = 0;
};

Ref add_scaled(const Call& call) {
    const float scale = call.number(2);
    return Step<2>(call).run([&](Index n, auto at) { loops().add_scaled(n, at[0], at[1], scale); });
}

Ref momentum_step(const Call& call) {
    const float lr = call.number(3), momentum = call.number(4);
    return Step<3>(call).run(
        [&](Index n, auto at) { loops().momentum(n, at[0], at[1], at[2], lr, momentum); });
}

Ref adam_step(const Call& call) {
    const AdamRates rates{float(call.number(4)), float(1 - call.number(5)),
                          float(1 - call.number(6)), float(call.number(7)), float(call.number(8))};
    return Step<4>(call).run(
        [&](Index n, auto at) { loops().adam(n, at[0], at[1], at[2], at[3], rates); });
}

const Registration registration{
    {"add_scaled", 3, add_scaled, kUnscreened},
    {"momentum_step", 5, momentum_step, kUnscreened},
    {"adam_step", 9, adam_step, kUnscreened},
};

}  // namespace
}  // namespace ideep
