// The Python type `ndarray`, and kernels as functions on it. All of it needs the GIL.
#pragma once

// clang-format off
#include "bridge.hpp"
#include <structmember.h>
// clang-format on

namespace kusari {

// It is no container for the cycle collector, which so never visits or counts one.
struct ArrayObject {
    PyObject_HEAD PyObject *shape, *dtype, *device, *graph;
    Py_ssize_t ndim, size;
    // The elements are in one of these two. `foreign` is another device's array, or a NumPy array
    // that no Array can describe.
    Value value;
    PyObject* foreign;
    PyObject* weak_references;
};

extern PyTypeObject* ndarray_type;

inline ArrayObject* as_ndarray(PyObject* object) {
    return Py_IS_TYPE(object, ndarray_type) ? reinterpret_cast<ArrayObject*>(object) : nullptr;
}

// For to_value and to_python. The latter puts arrays on 'native:0'.
extern const ArrayType kChainerx;
// to_python, with arrays on any 'native:N'.
Ref to_chainerx(Value value, PyObject* device);

// An ndarray of `device` on the memory of an array of its fallback device, and the way back.
Ref wrap_array(PyObject* array, PyObject* device);
Ref unwrap_array(ArrayObject* array);

// A function that asks each kernel of `line` in turn, and returns NotImplemented if none takes the
// call. Its method `followed_by(function)` makes one that calls that function instead.
Ref kernel_function(std::vector<Bound> line, PyObject* device);
// This module's kernels of that name, in the order in which to ask them.
std::vector<Bound> line_of(std::string_view name);
// The kernels behind such a function, or behind one of bind_kernel; none for any other object.
std::vector<Bound> line_in(PyObject* function);

// For module.cpp.
Ref make_ndarray_type();
void make_function_type();
void set_first_device(PyObject* device);
extern const std::vector<PyType_Slot> kOperatorSlots;

// The result of `body`, a Ref, or null with Python's error indicator set.
template <class Body>
PyObject* guarded(const char* name, const Body& body) {
    try {
        return body().release();
    } catch (...) {
        return raise_current(name, nullptr, 0);
    }
}

template <class Function>
void* slot(Function* function) {
    return reinterpret_cast<void*>(function);
}

}  // namespace kusari
