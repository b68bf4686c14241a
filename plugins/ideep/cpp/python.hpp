// CPython's and NumPy's C APIs, an owning reference, and the ways in which a kernel gives up.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL kusari_ideep_numpy
#ifndef IDEEP_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <utility>
#include <vector>

namespace ideep {

// Thrown when Python's error indicator is set already.
struct PythonError {};

// Thrown for arguments that break a kernel's contract.
struct Invalid {
    PyObject* type;
    const char* expected;
};

// Thrown, before anything was changed, to pass a legal call on as a counted fallback.
struct Unsupported {
    const char* reason;  // a string literal
};

inline void expect(bool holds, const char* expected) {
    if (!holds) throw Invalid{PyExc_ValueError, expected};
}

class Ref {
public:
    Ref() = default;
    Ref(const Ref& other) : object_(Py_XNewRef(other.object_)) {}
    Ref(Ref&& other) noexcept : object_(other.release()) {}
    ~Ref() { Py_XDECREF(object_); }
    Ref& operator=(Ref other) noexcept {
        std::swap(object_, other.object_);
        return *this;
    }

    // Take over the result of a call to the C API.
    static Ref steal(PyObject* object) {
        if (!object) throw PythonError{};
        return Ref(object);
    }
    static Ref borrow(PyObject* object) { return Ref(Py_NewRef(object)); }

    PyObject* get() const { return object_; }
    PyArrayObject* array() const { return reinterpret_cast<PyArrayObject*>(object_); }
    PyObject* release() { return std::exchange(object_, nullptr); }

private:
    explicit Ref(PyObject* object) : object_(object) {}
    PyObject* object_ = nullptr;
};

inline Ref none() { return Ref::borrow(Py_None); }

// Pass the call on without counting a fallback, because NumPy does it as well or better.
inline Ref hand_over() { return Ref::borrow(Py_NotImplemented); }

}  // namespace ideep
