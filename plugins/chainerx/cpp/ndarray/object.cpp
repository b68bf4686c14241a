// Making and freeing an ndarray, and its attributes. arrays.py adds those that need not be quick.
#include <stdexcept>

#include "ndarray/ndarray.hpp"

namespace kusari {

PyTypeObject* ndarray_type;

namespace {

PyObject* first_device;
PyObject* descriptors[kDTypes];  // filled in on first use

// Programs use few shapes again and again, so arrays share their tuples.
PyObject* new_shape_tuple(const Dims& shape) {
    static struct {
        Dims shape;
        PyObject* tuple;
    } known[256];
    std::uint64_t hash = shape.size();
    for (Index length : shape) hash = (hash + length) * 0x9e3779b97f4a7c15;
    auto& entry = known[hash >> 56];
    if (!entry.tuple || entry.shape != shape) {
        Ref tuple = Ref::steal(PyTuple_New(shape.size()));
        for (int axis = 0; axis < shape.size(); ++axis) {
            PyTuple_SET_ITEM(tuple.get(), axis,
                             Ref::steal(PyLong_FromLongLong(shape[axis])).release());
        }
        entry.shape = shape;
        Py_XSETREF(entry.tuple, tuple.release());
    }
    return Py_NewRef(entry.tuple);
}

// Without elements yet.
ArrayObject* new_object(Ref shape, PyObject* dtype, PyObject* device, Index size) {
    ArrayObject* const self = PyObject_New(ArrayObject, ndarray_type);
    if (!self) throw PythonError{};
    self->ndim = PyTuple_GET_SIZE(shape.get());
    self->size = size;
    self->shape = shape.release();
    self->dtype = Py_NewRef(dtype);
    self->device = Py_NewRef(device);
    self->graph = Py_NewRef(Py_None);
    new (&self->value) Value;
    self->foreign = self->weak_references = nullptr;
    return self;
}

Ref own(ArrayObject* self) { return Ref::steal(reinterpret_cast<PyObject*>(self)); }

Ref from_value(Value value, PyObject* device) {
    const Array& array = value.as_array();
    PyObject*& dtype = descriptors[int(array.dtype)];
    if (!dtype) dtype = descriptor_of(array.dtype).release();
    ArrayObject* const self =
        new_object(Ref::steal(new_shape_tuple(array.shape)), dtype, device, array.size);
    self->value = std::move(value);
    return own(self);
}

Ref from_foreign(Ref array, PyObject* device) {
    const auto attribute = [&](const char* name) {
        return Ref::steal(PyObject_GetAttrString(array.get(), name));
    };
    const Index size = PyNumber_AsSsize_t(attribute("size").get(), PyExc_OverflowError);
    if (size == -1 && PyErr_Occurred()) throw PythonError{};
    ArrayObject* const self = new_object(Ref::steal(PySequence_Tuple(attribute("shape").get())),
                                         attribute("dtype").get(), device, size);
    self->foreign = array.release();
    return own(self);
}

Ref plain_view(PyObject* array) {
    return Ref::steal(
        PyArray_View(reinterpret_cast<PyArrayObject*>(array), nullptr, &PyArray_Type));
}

void destroy(ArrayObject* self) {
    if (self->weak_references) PyObject_ClearWeakRefs(reinterpret_cast<PyObject*>(self));
    self->value.~Value();
    Py_XDECREF(self->foreign);
    Py_DECREF(self->shape);
    Py_DECREF(self->dtype);
    Py_DECREF(self->device);
    Py_XDECREF(self->graph);
    PyObject_Free(self);
    Py_DECREF(ndarray_type);
}

// No object comes to be but through new_object.
PyObject* construct(PyObject* type, PyObject* args, PyObject* keywords) {
    return guarded("ndarray", [&] {
        const Ref create = Ref::steal(PyObject_GetAttrString(type, "_create"));
        return Ref::steal(PyObject_Call(create.get(), args, keywords));
    });
}

Py_ssize_t length(ArrayObject* self) {
    if (self->ndim) return PyLong_AsSsize_t(PyTuple_GET_ITEM(self->shape, 0));
    PyErr_SetString(PyExc_TypeError, "len: expected an array with an axis, got a 0-d one");
    return -1;
}

int get_buffer(ArrayObject* self, Py_buffer* view, int flags) {
    view->obj = nullptr;
    if (self->foreign && !PyArray_Check(self->foreign)) {
        PyErr_Format(PyExc_BufferError, "an array on %S is not in the host's memory", self->device);
        return -1;
    }
    PyObject* const host = guarded("buffer", [&] { return unwrap_array(self); });
    return host ? PyObject_GetBuffer(Ref::steal(host).get(), view, flags) : -1;
}

PyObject* view(PyObject* object, PyObject*) {
    const ArrayObject* const self = as_ndarray(object);
    return guarded("view", [&] {
        ArrayObject* const twin =
            new_object(Ref::borrow(self->shape), self->dtype, self->device, self->size);
        twin->value = self->value;
        twin->foreign = Py_XNewRef(self->foreign);
        return own(twin);
    });
}

PyObject* get_offset(PyObject* object, void*) {
    const ArrayObject* const self = as_ndarray(object);
    if (self->foreign) return PyLong_FromLong(0);
    const Array &array = self->value.as_array(), &root = array.root();
    const char* const lowest = root.elements<char>() + root.span().first * item_size(root.dtype);
    return PyLong_FromSsize_t(array.elements<char>() - lowest);
}

bool is_private(PyObject* array) {
    const auto* const fields = reinterpret_cast<PyArrayObject_fields*>(array);
    return Py_REFCNT(array) == 1 && fields->flags & NPY_ARRAY_OWNDATA && !fields->weakreflist;
}

PyObject* get_owns_memory(PyObject* object, void*) {
    const ArrayObject* const self = as_ndarray(object);
    if (self->foreign) Py_RETURN_FALSE;
    const Array &array = self->value.as_array(), &root = array.root();
    const bool owned = root.origin ? is_private(static_cast<PyObject*>(root.origin)) : root.pooled;
    return PyBool_FromLong(owned && array.is_unique() && root.is_unique());
}

// CPython reads members of the type T_OBJECT_EX without a call.
PyMemberDef members[] = {
    {"shape", T_OBJECT_EX, offsetof(ArrayObject, shape), READONLY, "The length of each axis."},
    {"dtype", T_OBJECT_EX, offsetof(ArrayObject, dtype), READONLY, "The type of the elements."},
    {"device", T_OBJECT_EX, offsetof(ArrayObject, device), READONLY, "Where it lives."},
    {"ndim", T_PYSSIZET, offsetof(ArrayObject, ndim), READONLY, "The number of axes."},
    {"size", T_PYSSIZET, offsetof(ArrayObject, size), READONLY, "The number of elements."},
    {"_graph", T_OBJECT_EX, offsetof(ArrayObject, graph), 0,
     "Its autograd state, or None. That must not refer back to it: the cycle would never go."},
    {"__weaklistoffset__", T_PYSSIZET, offsetof(ArrayObject, weak_references), READONLY, nullptr},
    {},
};

PyGetSetDef properties[] = {
    {"offset", get_offset, nullptr,
     "The bytes from the start of its memory to its first element; 0 off the host.", nullptr},
    {"_owns_memory", get_owns_memory, nullptr, "Whether nothing else reaches its memory.", nullptr},
    {},
};

PyMethodDef methods[] = {
    {"_view", view, METH_NOARGS, "A new array on the same memory, without autograd state."},
    {},
};

Value value_of(PyObject* object) {
    const ArrayObject* const self = as_ndarray(object);
    return !self ? none() : self->foreign ? opaque(self->foreign) : self->value;
}

Ref on_first_device(Value array) {
    if (!first_device) throw std::runtime_error("the device 'native:0' has not been made");
    return from_value(std::move(array), first_device);
}

}  // namespace

const ArrayType kChainerx{value_of, on_first_device};

void set_first_device(PyObject* device) { Py_XSETREF(first_device, Py_NewRef(device)); }

Ref to_chainerx(Value value, PyObject* device) {
    if (value.is_array()) return from_value(std::move(value), device);
    if (!value.is_sequence() || !value.items().origin.is_none()) return to_python(std::move(value));
    const Sequence& items = value.items();
    Ref result = Ref::steal((value.kind() == Kind::kList ? PyList_New : PyTuple_New)(items.size()));
    for (Index i = 0; i < items.size(); ++i) {
        PySequence_Fast_ITEMS(result.get())[i] = to_chainerx(items[i], device).release();
    }
    return result;
}

Ref wrap_array(PyObject* array, PyObject* device) {
    if (!PyArray_Check(array)) return from_foreign(Ref::borrow(array), device);
    const Ref plain = PyArray_CheckExact(array) ? Ref::borrow(array) : plain_view(array);
    Value value = kNumPy.unwrap(plain.get());
    if (value.is_array()) return from_value(std::move(value), device);
    if (!PyArray_ISNUMBER(plain.array()) && !dtype_of(PyArray_DESCR(plain.array()))) {
        PyErr_Format(PyExc_TypeError, "%S: expected an array of numbers, got one of %S", device,
                     PyArray_DESCR(plain.array()));
        throw PythonError{};
    }
    return from_foreign(plain_view(array), device);
}

// NumPy's arrays are new each time, because their holders may assign to `shape`.
Ref unwrap_array(ArrayObject* self) {
    if (self->foreign) {
        return PyArray_Check(self->foreign) ? plain_view(self->foreign)
                                            : Ref::borrow(self->foreign);
    }
    const Array& array = self->value.as_array();
    return kNumPy.wrap(array.origin ? new_view(self->value, 0, array.shape, array.strides)
                                    : self->value);
}

Ref make_ndarray_type() {
    std::vector<PyType_Slot> slots = kOperatorSlots;
    slots.insert(slots.end(),
                 {
                     {Py_tp_doc, const_cast<char*>("A strided array on a device of ChainerX.")},
                     {Py_tp_new, slot(construct)},
                     {Py_tp_dealloc, slot(destroy)},
                     {Py_tp_members, members},
                     {Py_tp_getset, properties},
                     {Py_tp_methods, methods},
                     {Py_mp_length, slot(length)},
                     {Py_bf_getbuffer, slot(get_buffer)},
                     {},
                 });
    PyType_Spec spec = {"kusari_chainerx.ndarray", sizeof(ArrayObject), 0, Py_TPFLAGS_DEFAULT,
                        slots.data()};
    Ref type = Ref::steal(PyType_FromSpec(&spec));
    ndarray_type = reinterpret_cast<PyTypeObject*>(Py_NewRef(type.get()));
    return type;
}

}  // namespace kusari
