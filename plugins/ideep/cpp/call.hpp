// A kernel's arguments, checked as they are read, and the list of all kernels.
#pragma once

#include <optional>

#include "threads.hpp"
#include "traverse.hpp"

namespace ideep {

// An array to read. One that is not aligned is copied.
Tensor input_of(PyObject* object);
// An array to write in place, which is never a copy.
Tensor target_of(PyObject* object);
// Absent unless `object` is an aligned float32 array of no subclass.
Tensor plain_array(PyObject* object);
// The same, or a view of `storage` for a Python number.
Tensor plain_operand(PyObject* object, float& storage);
// A snapshot of a list or a tuple, as a tuple.
Ref items_of(PyObject* object);
Index integer_of(PyObject* object);
bool truth_of(PyObject* object);
// A sequence of integers that are not negative.
Dims dims_of(PyObject* object);

// Why an array that is not float32 is declined.
const char* dtype_reason(PyObject* array);

struct Call {
    PyObject* const* args;
    bool always;  // use oneDNN even where the plugin's own loop is faster

    PyObject* operator[](int i) const { return args[i]; }
    Tensor input(int i) const { return input_of(args[i]); }
    Tensor optional(int i) const { return args[i] == Py_None ? Tensor{} : input(i); }
    // A contiguous vector of that length.
    Tensor vector(int i, Index length) const;
    Tensor optional_vector(int i, Index length) const {
        return args[i] == Py_None ? Tensor{} : vector(i, length);
    }
    // What the forward kernel saved, if anything.
    Tensor cache(int i, const Dims& shape, const Dims& order) const;
    double number(int i) const;
    Index integer(int i) const { return integer_of(args[i]); }
    bool flag(int i) const { return truth_of(args[i]); }
};

struct Kernel {
    const char* name;
    int arity;
    Ref (*run)(const Call&);
    // If this argument is an array of another dtype, the call is declined without the cost of an
    // exception. kUnscreened leaves all dtypes to the kernel.
    int screened = 0;
};

constexpr int kUnscreened = -1;

std::vector<Kernel>& all_kernels();

// Each file of kernels has one of these.
struct Registration {
    Registration(std::initializer_list<Kernel> kernels) {
        all_kernels().insert(all_kernels().end(), kernels);
    }
};

// A dict of the kernels as Python functions. `decline` makes what a counted fallback returns.
Ref bind_kernels(bool always, PyObject* decline);

}  // namespace ideep
