// Sums, extremes and their positions.
#include <cstring>

#include "kernels/map.hpp"

namespace kusari {
namespace {

constexpr Index kColumns = 1024;  // that one task combines, row after row

// An array as `outer` blocks of `length` rows of `inner` elements, where the rows are reduced.
struct Blocks {
    // The array is copied unless its reduced axes are next to each other in memory.
    Blocks(const Value& array, unsigned reduced, bool innermost) {
        const Array& x = array.as_array();
        order = x.order();
        if (!measure(x.shape, reduced) || (innermost && inner > 1)) {
            std::stable_partition(&order[0], &order[0] + x.ndim(),
                                  [&](Index axis) { return !(reduced >> axis & 1); });
            measure(x.shape, reduced);
        }
        dense = dense_as(array, working_type(x.dtype), order);
        for (int axis = 0; axis < x.ndim(); ++axis) {
            kept.push(reduced >> axis & 1 ? 1 : x.shape[axis]);
        }
    }

    bool measure(const Dims& shape, unsigned reduced) {
        outer = length = inner = 1;
        for (Index axis : order) {
            const bool gone = reduced >> axis & 1;
            if (gone && inner > 1 && shape[axis] > 1) return false;
            (gone ? length : length > 1 ? inner : outer) *= shape[axis];
        }
        return true;
    }

    // `combine` serves where `inner` is more than 1, and `fold` where it is 1.
    Value reduce(Fold fold, Loop combine, DType dtype) const {
        Value result = new_array(dtype, kept, order);
        const char* const x = dense.as_array().elements<char>();
        char* const y = result.as_array().elements<char>();
        const Index size = item_size(dense.as_array().dtype);
        if (inner == 1) {
            parallel_each(outer, length, [&](Index i) {
                fold(length, x + i * length * size, y + i * item_size(dtype));
            });
            return result;
        }
        const Index strips = (inner + kColumns - 1) / kColumns;
        parallel_each(outer * strips, length * std::min(inner, kColumns), [&](Index task) {
            const Index block = task / strips, first = task % strips * kColumns;
            const Index n = std::min(kColumns, inner - first);
            const char* const top = x + (block * length * inner + first) * size;
            char* const total = y + (block * inner + first) * size;
            std::memcpy(total, top, n * size);
            for (Index row = 1; row < length; ++row) {
                const void* const operands[] = {total, top + row * inner * size};
                combine(n, operands, total);
            }
        });
        return result;
    }

    Value dense;
    Dims order, kept;
    Index outer, length, inner;
};

// A large broadcast is left to NumPy, which does not write it out first.
bool is_reducible(const Value& x) {
    if (!x.is_array() || !x.as_array().size) return false;
    return x.as_array().size <= kParallelWork || !x.as_array().repeats();
}

Value float32_sum(const Value* args) {
    static const Bound shared{find_kernel(shared_kernels(), "sum")};
    return shared(args);
}

Value reduce(const Value& x, const Value& axes, const Fold* folds, const Loop* loops) {
    Dims listed;
    if (!is_reducible(x) || !read_dims(axes, listed)) return hand_over();
    unsigned reduced = 0;
    for (Index axis : listed) {
        if (axis >= x.as_array().ndim() || reduced >> axis & 1) return hand_over();
        reduced |= 1u << axis;
    }
    const DType dtype = x.as_array().dtype, working = working_type(dtype);
    const Blocks blocks(x, reduced, false);
    // Added row after row, float32 would drift. The shared kernel keeps its totals in float64.
    const Value args[] = {blocks.dense, axes};
    const bool drifts = folds == typed_loops().sum && working == DType::kFloat32;
    const Value y = drifts ? float32_sum(args)
                           : blocks.reduce(folds[int(working)], loops[int(working)], working);
    return y.is_passed() ? y : dense_as(y, dtype, blocks.order);
}

Value max(const Call& call) {
    return reduce(call[0], call[1], typed_loops().max, typed_loops().maximum);
}

Value min(const Call& call) {
    return reduce(call[0], call[1], typed_loops().min, typed_loops().minimum);
}

Value sum(const Call& call) {
    if (call[0].is_array(DType::kBool)) return max(call);
    return reduce(call[0], call[1], typed_loops().sum, typed_loops().add);
}

template <ByType<Fold> TypedLoops::* kFolds>
Value position(const Call& call) {
    int axis;
    if (!is_reducible(call[0]) || !read_axis(call[1], call[0].as_array().ndim(), axis)) {
        return hand_over();
    }
    const Fold fold = (typed_loops().*kFolds)[int(working_type(call[0].as_array().dtype))];
    return Blocks(call[0], 1u << axis, true).reduce(fold, nullptr, DType::kInt64);
}

Value sum_to(const Call& call) {
    Dims shape, common, axes, strides;
    if (!call[0].is_array() || !read_dims(call[1], shape)) return hand_over();
    const Array& x = call[0].as_array();
    if (x.shape == shape) return call[0];
    if (!broadcast(shape, x.shape, common) || common != x.shape) return hand_over();
    const int added = x.ndim() - shape.size();
    for (int axis = 0; axis < x.ndim(); ++axis) {
        if (x.shape[axis] != (axis < added ? 1 : shape[axis - added])) axes.push(axis);
    }
    Value args[] = {call[0], Value::sequence(Kind::kTuple, axes.size())};
    for (int i = 0; i < axes.size(); ++i) args[1].item(i) = Value::integer(axes[i]);
    Value total = float32_sum(args);
    if (total.is_passed()) total = sum({args});
    if (total.is_passed()) return total;
    for (int axis = added; axis < x.ndim(); ++axis) strides.push(total.as_array().strides[axis]);
    return new_view(total, 0, shape, strides);
}

const Registration registration{
    {"sum", 2, sum, kUnscreened},
    {"max", 2, max, kUnscreened},
    {"min", 2, min, kUnscreened},
    {"argmax", 2, position<&TypedLoops::argmax>, kUnscreened},
    {"argmin", 2, position<&TypedLoops::argmin>, kUnscreened},
    {"sum_to", 2, sum_to, kUnscreened},
};

}  // namespace
}  // namespace kusari
