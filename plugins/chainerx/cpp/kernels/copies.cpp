// Kernels that fill arrays, and copy between them.
#include <cstring>
#include <numeric>

#include "kernels/map.hpp"

namespace kusari {
namespace {

void assign_to(const Array& target, const Value& source) {
    const Array& x = source.as_array();
    copy_into(operand_of(x, x.dtype), target);
}

Value full(const Call& call) {
    Dims shape;
    Element element;
    if (!read_dims(call[0], shape) || !call[1].is_number() || call[2].kind() != Kind::kDType) {
        return hand_over();
    }
    const DType dtype = call[2].as_dtype();
    if (!is_addressable(shape, dtype) || !element.set(call[1], dtype)) return hand_over();
    Value y = new_array(dtype, shape);
    copy_into(element.operand(dtype), y.as_array());
    return y;
}

Value arange(const Call& call) {
    if (call[0].kind() != Kind::kInteger || call[0].as_integer() < 0) return hand_over();
    Value y = new_array(DType::kInt64, {call[0].as_integer()});
    Index* const first = y.as_array().elements<Index>();
    std::iota(first, first + y.as_array().size, Index{0});
    return y;
}

Value copy(const Call& call) {
    if (!call[0].is_array()) return hand_over();
    const Array& x = call[0].as_array();
    return copy_as(call[0], x.dtype, c_order(x.ndim()));
}

Value astype(const Call& call) {
    if (!call[0].is_array() || call[1].kind() != Kind::kDType) return hand_over();
    const Array& x = call[0].as_array();
    if (!is_addressable(x.shape, call[1].as_dtype())) return hand_over();
    return copy_as(call[0], call[1].as_dtype(), x.order());
}

bool is_update(const Call& call) {
    if (!call[0].is_array() || !call[1].is_array(call[0].as_array().dtype)) return false;
    const Array& target = call[0].as_array();
    return target.writeable && !target.repeats() && target.shape == call[1].as_array().shape;
}

Value assign(const Call& call) {
    if (!is_update(call)) return hand_over();
    assign_to(call[0].as_array(), apart_from(call[0].as_array(), call[1]));
    return none();
}

Value accumulate(const Call& call) {
    if (!is_update(call)) return hand_over();
    const Array& target = call[0].as_array();
    const Value source = apart_from(target, call[1]);
    const DType working = working_type(target.dtype);
    const Operand x[] = {operand_of(target, working), operand_of(source.as_array(), working)};
    map(typed_loops().add[int(working)], x, 2, x[0]);
    return none();
}

Value concat(const Call& call) {
    if (!call[0].is_sequence() || !call[0].items().size() || !call[0].items()[0].is_array()) {
        return hand_over();
    }
    const Sequence& pieces = call[0].items();
    const Array& first = pieces[0].as_array();
    int axis;
    if (!read_axis(call[1], first.ndim(), axis)) return hand_over();
    const Dims order = first.order();
    Dims shape = first.shape;
    Index total = 0;
    bool alike = true;  // in their order, which the result then keeps
    for (const Value& piece : pieces) {
        if (!piece.is_array(first.dtype)) return hand_over();
        const Array& x = piece.as_array();
        shape[axis] = x.shape[axis];
        if (x.shape != shape || __builtin_add_overflow(total, shape[axis], &total)) {
            return hand_over();
        }
        alike = alike && (first.is_contiguous() || x.order() == order);
    }
    shape[axis] = total;
    if (!is_addressable(shape, first.dtype)) return hand_over();
    Value y = new_array(first.dtype, shape, alike ? order : c_order(shape.size()));
    const Dims& strides = y.as_array().strides;
    Index start = 0;
    for (const Value& piece : pieces) {
        const Array& x = piece.as_array();
        if (x.size)
            assign_to(new_view(y, start * strides[axis], x.shape, strides).as_array(), piece);
        start += x.shape[axis];
    }
    return y;
}

Value scatter(const Call& call) {
    Dims shape;
    if (!call[0].is_array() || call[1].kind() != Kind::kTuple || !read_dims(call[2], shape)) {
        return hand_over();
    }
    const Array& values = call[0].as_array();
    if (!is_addressable(shape, values.dtype)) return hand_over();
    Value y = new_array(values.dtype, shape);
    const Value place = basic_view(y, call[1].items().begin(), call[1].items().size());
    if (place.is_passed() || place.as_array().shape != values.shape) return hand_over();
    std::memset(y.as_array().data, 0, y.as_array().size * item_size(values.dtype));
    assign_to(place.as_array(), call[0]);
    return y;
}

// NumPy's kernel raises the error, which names the value.
Value check_indices(const Call& call) {
    const auto is_integer = [&](int i) { return call[i].kind() == Kind::kInteger; };
    if (!call[0].is_array() || !is_integral(call[0].as_array().dtype) || !is_integer(1) ||
        !is_integer(2) || !(is_integer(3) || call[3].is_none())) {
        return hand_over();
    }
    const Index low = call[1].as_integer(), high = call[2].as_integer();
    const Value wide = dense_as(call[0], DType::kInt64, call[0].as_array().order());
    const Index* const first = wide.as_array().elements<Index>();
    const bool good = std::all_of(first, first + wide.as_array().size, [&](Index value) {
        return (low <= value && value < high) || (is_integer(3) && value == call[3].as_integer());
    });
    return good ? none() : hand_over();
}

const Registration registration{
    {"full", 3, full, kUnscreened},
    {"arange", 1, arange, kUnscreened},
    {"copy", 1, copy, kUnscreened},
    {"astype", 2, astype, kUnscreened},
    {"assign", 2, assign, kUnscreened},
    {"accumulate", 2, accumulate, kUnscreened},
    {"concat", 2, concat, kUnscreened},
    {"scatter", 3, scatter, kUnscreened},
    {"check_indices", 5, check_indices, kUnscreened},
};

}  // namespace
}  // namespace kusari
