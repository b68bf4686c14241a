// Arithmetic and indexing, for host arrays outside any graph. The rest is for `ndarray._operate`.
#include "kernels/map.hpp"
#include "ndarray/ndarray.hpp"

namespace kusari {
namespace {

bool is_simple(const ArrayObject* array) { return !array->foreign && array->graph == Py_None; }

PyObject* operate(const ArrayObject* self, const char* name, PyObject* a, PyObject* b) {
    PyObject* const object = reinterpret_cast<PyObject*>(const_cast<ArrayObject*>(self));
    return b ? PyObject_CallMethod(object, "_operate", "sOO", name, a, b)
             : PyObject_CallMethod(object, "_operate", "sO", name, a);
}

// An operand that leaves the dtype of `self` as it is, or else none.
Value operand_beside(const ArrayObject* self, PyObject* object) {
    if (const ArrayObject* const other = as_ndarray(object)) {
        const bool alike = other->dtype == self->dtype && other->device == self->device;
        return alike && is_simple(other) ? other->value : none();
    }
    if (!PyLong_CheckExact(object) && !PyFloat_CheckExact(object) &&
        !PyArray_CheckAnyScalarExact(object)) {
        return none();
    }
    const Value number = to_value(object, kChainerx);
    const DType dtype = self->value.as_array().dtype;
    if (!number.is_number()) return none();
    if (number.is_typed() && is_floating(dtype)) return Value::real(number.as_real());
    if (number.kind() == Kind::kInteger) return Value::integer(number.as_integer());
    return is_floating(dtype) ? number : none();
}

class Operator {
public:
    Operator(const char* name, const char* kernel) : name_(name), line_(line_of(kernel)) {}

    // `b` is null for one operand.
    PyObject* operator()(PyObject* a, PyObject* b) const {
        const ArrayObject* const self = as_ndarray(a) ? as_ndarray(a) : as_ndarray(b);
        if (!is_simple(self) || self->value.is_array(DType::kBool))
            return operate(self, name_, a, b);
        try {
            const Value args[] = {operand_beside(self, a), b ? operand_beside(self, b) : none()};
            Dims shape;
            const bool fit = !args[0].is_array() || !args[1].is_array() ||
                             as_ndarray(a)->shape == as_ndarray(b)->shape ||
                             broadcast(args[0].as_array().shape, args[1].as_array().shape, shape);
            if (fit && !args[0].is_none() && !(b && args[1].is_none())) {
                for (const Bound& kernel : line_) {
                    Value y = kernel(args);
                    if (!y.is_passed()) return to_chainerx(std::move(y), self->device).release();
                }
            }
        } catch (...) {
            return raise_current(name_, nullptr, 0);
        }
        return operate(self, name_, a, b);
    }

private:
    const char* name_;
    std::vector<Bound> line_;
};

// Never destroyed: a daemon thread may be in one.
#define OPERATOR(name, kernel, a, b)                            \
    static const Operator& apply = *new Operator(name, kernel); \
    return apply(a, b)

PyObject* add(PyObject* a, PyObject* b) { OPERATOR("add", "add", a, b); }
PyObject* subtract(PyObject* a, PyObject* b) { OPERATOR("subtract", "sub", a, b); }
PyObject* multiply(PyObject* a, PyObject* b) { OPERATOR("multiply", "mul", a, b); }
PyObject* divide(PyObject* a, PyObject* b) { OPERATOR("divide", "div", a, b); }
PyObject* negative(PyObject* x) { OPERATOR("negative", "neg", x, nullptr); }

PyObject* get_item(PyObject* object, PyObject* key) {
    const ArrayObject* const self = as_ndarray(object);
    if (is_simple(self) && !PyList_Check(key) && !PyDict_Check(key)) {
        try {
            const Value index = to_value(key, kChainerx);
            Value y = index.kind() == Kind::kTuple
                          ? basic_view(self->value, index.items().begin(), index.items().size())
                          : basic_view(self->value, &index, 1);
            if (!y.is_passed()) return to_chainerx(std::move(y), self->device).release();
        } catch (...) {
            return raise_current("getitem", nullptr, 0);
        }
    }
    return operate(self, "getitem", object, key);
}

}  // namespace

const std::vector<PyType_Slot> kOperatorSlots = {
    {Py_nb_add, slot(add)},           {Py_nb_subtract, slot(subtract)},
    {Py_nb_multiply, slot(multiply)}, {Py_nb_true_divide, slot(divide)},
    {Py_nb_negative, slot(negative)}, {Py_mp_subscript, slot(get_item)},
};

}  // namespace kusari
