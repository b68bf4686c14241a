// Kernels as Python functions. They are bound through the C API, with no layer in between: a call
// on a small array costs less than the NumPy call that it replaces.
#include <deque>
#include <map>
#include <stdexcept>

#include "call.hpp"

namespace ideep {
namespace {

struct Binding {
    Kernel kernel;
    bool always;
    PyObject* decline;
    PyMethodDef method;
    std::map<const char*, PyObject*> refusals;

    PyObject* refuse(const char* reason) {
        PyObject*& refusal = refusals[reason];
        if (!refusal) refusal = PyObject_CallFunction(decline, "s", reason);
        return Py_XNewRef(refusal);
    }
};

Ref describe(PyObject* object) {
    if (!PyArray_Check(object)) return Ref::steal(PyUnicode_FromString(Py_TYPE(object)->tp_name));
    auto* const array = reinterpret_cast<PyArrayObject*>(object);
    const Ref shape =
        Ref::steal(PyArray_IntTupleFromIntp(PyArray_NDIM(array), PyArray_DIMS(array)));
    return Ref::steal(PyUnicode_FromFormat("%S %S", PyArray_DESCR(array), shape.get()));
}

PyObject* attempt(Binding& binding, PyObject* const* args) {
    const Kernel& kernel = binding.kernel;
    if (kernel.screened != kUnscreened) {
        PyObject* const first = args[kernel.screened];
        if (PyArray_Check(first) && !is_float32(first)) return binding.refuse(dtype_reason(first));
    }
    try {
        return kernel.run({args, binding.always}).release();
    } catch (const Unsupported& unsupported) {
        return binding.refuse(unsupported.reason);
    } catch (const Invalid& invalid) {
        Ref got = describe(args[0]);
        for (int i = 1; i < kernel.arity; ++i) {
            got = Ref::steal(PyUnicode_FromFormat("%U, %U", got.get(), describe(args[i]).get()));
        }
        return PyErr_Format(invalid.type, "%s: expected %s, got %U", kernel.name, invalid.expected,
                            got.get());
    }
}

PyObject* invoke(PyObject* self, PyObject* const* args, Py_ssize_t count) {
    auto& binding = *static_cast<Binding*>(PyCapsule_GetPointer(self, nullptr));
    const Kernel& kernel = binding.kernel;
    if (count != kernel.arity) {
        return PyErr_Format(PyExc_TypeError, "%s: expected %d arguments, got %zd", kernel.name,
                            kernel.arity, count);
    }
    try {
        return attempt(binding, args);
    } catch (const PythonError&) {
        return nullptr;
    } catch (const std::runtime_error& error) {
        return PyErr_Format(PyExc_RuntimeError, "%s: %s", kernel.name, error.what());
    } catch (const std::exception&) {  // bad_alloc, or a vector's length_error
        return PyErr_Format(PyExc_MemoryError, "%s: the arrays do not fit in memory", kernel.name);
    }
}

}  // namespace

std::vector<Kernel>& all_kernels() {
    static std::vector<Kernel> kernels;
    return kernels;
}

Ref bind_kernels(bool always, PyObject* decline) {
    static auto& bindings = *new std::deque<Binding>;  // functions may outlive static objects
    Ref functions = Ref::steal(PyDict_New());
    for (const Kernel& kernel : all_kernels()) {
        const auto entry = reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(invoke));
        const PyMethodDef method = {kernel.name, entry, METH_FASTCALL, nullptr};
        bindings.push_back({kernel, always, Py_NewRef(decline), method, {}});
        const Ref self = Ref::steal(PyCapsule_New(&bindings.back(), nullptr, nullptr));
        const Ref function = Ref::steal(PyCFunction_New(&bindings.back().method, self.get()));
        if (PyDict_SetItemString(functions.get(), kernel.name, function.get())) throw PythonError{};
    }
    return functions;
}

}  // namespace ideep
