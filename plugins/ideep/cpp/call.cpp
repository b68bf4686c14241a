#include "call.hpp"

namespace ideep {

static PyArrayObject* float32_array(PyObject* object) {
    if (!PyArray_Check(object)) throw Invalid{PyExc_TypeError, "a NumPy array"};
    if (!is_float32(object)) throw Unsupported{dtype_reason(object)};
    return reinterpret_cast<PyArrayObject*>(object);
}

const char* dtype_reason(PyObject* array) {
    switch (PyArray_TYPE(reinterpret_cast<PyArrayObject*>(array))) {
        case NPY_HALF: return "float16, not float32";
        case NPY_DOUBLE: return "float64, not float32";
        case NPY_FLOAT: return "foreign byte order";
        default: return "not float32";
    }
}

Tensor input_of(PyObject* object) {
    PyArrayObject* const array = float32_array(object);
    if (PyArray_ISALIGNED(array)) return view_of(Ref::borrow(object));
    constexpr int plain_copy = NPY_ARRAY_ENSUREARRAY | NPY_ARRAY_ENSURECOPY | NPY_ARRAY_ALIGNED;
    return view_of(Ref::steal(PyArray_FromArray(array, nullptr, plain_copy)));
}

Tensor target_of(PyObject* object) {
    PyArrayObject* const array = float32_array(object);
    expect(PyArray_ISWRITEABLE(array), "a writeable array to update");
    if (!PyArray_ISALIGNED(array)) throw Unsupported{"an unaligned array to update"};
    return view_of(Ref::borrow(object));
}

Tensor plain_array(PyObject* object) {
    auto* const array = reinterpret_cast<PyArrayObject*>(object);
    const bool plain = PyArray_CheckExact(object) && is_float32(object) &&
                       PyArray_ISALIGNED(array) && PyArray_NDIM(array) <= kMaxAxes;
    return plain ? view_of(Ref::borrow(object)) : Tensor{};
}

Tensor plain_operand(PyObject* object, float& storage) {
    if (PyFloat_CheckExact(object)) {
        storage = PyFloat_AS_DOUBLE(object);
    } else if (PyLong_CheckExact(object)) {
        int overflow;
        storage = double(PyLong_AsLongLongAndOverflow(object, &overflow));
        if (overflow) return {};
    } else {
        return plain_array(object);
    }
    return {{}, &storage, {}, {}, 1};
}

Ref items_of(PyObject* object) {
    if (PyTuple_Check(object)) return Ref::borrow(object);
    if (!PyList_Check(object)) throw Invalid{PyExc_TypeError, "a list or a tuple"};
    return Ref::steal(PyList_AsTuple(object));
}

// Objects whose conversion would run Python code are refused: it could change an array that was
// checked already.
static void expect_scalar(PyObject* object, const char* expected) {
    if (!PyLong_Check(object) && !PyFloat_Check(object) && !PyArray_CheckAnyScalarExact(object)) {
        throw Invalid{PyExc_TypeError, expected};
    }
}

Index integer_of(PyObject* object) {
    if (!PyLong_Check(object) && !PyArray_CheckAnyScalarExact(object)) {
        throw Invalid{PyExc_TypeError, "an integer"};
    }
    const Index value = PyLong_AsLongLong(object);
    if (value == -1 && PyErr_Occurred()) throw PythonError{};
    return value;
}

static double number_of(PyObject* object) {
    expect_scalar(object, "a number");
    const double value = PyLong_Check(object) ? PyLong_AsDouble(object) : PyFloat_AsDouble(object);
    if (value == -1 && PyErr_Occurred()) throw PythonError{};
    return value;
}

bool truth_of(PyObject* object) { return number_of(object) != 0; }

double Call::number(int i) const { return number_of(args[i]); }

Dims dims_of(PyObject* object) {
    const Ref items = items_of(object);
    Dims dims;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(items.get()); ++i) {
        dims.push(integer_of(PyTuple_GET_ITEM(items.get(), i)));
        expect(dims.back() >= 0, "sizes and axes that are not negative");
    }
    return dims;
}

Tensor Call::vector(int i, Index length) const {
    Tensor tensor = input(i);
    expect(tensor.shape == Dims{length}, "vectors whose length fits the other arrays");
    return dense(std::move(tensor));
}

Tensor Call::cache(int i, const Dims& shape, const Dims& order) const {
    Tensor tensor = optional(i);
    expect(!tensor || (tensor.shape == shape && tensor.is_dense(order)),
           "the forward kernel's cache or None");
    return tensor;
}

}  // namespace ideep
