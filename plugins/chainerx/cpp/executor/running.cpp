// The loop over a program's instructions.
#include "executor/program.hpp"

namespace kusari::executor {
namespace {

// As devices/dispatch.py does, a cache carries the label of its maker, and others get none.
Value opened(const Value& cache, const Value& label) {
    const bool own = cache.is_sequence() && cache.items().size() == 2 &&
                     cache.items()[0].kind() == Kind::kOpaque &&
                     cache.items()[0].as_opaque().object == label.as_opaque().object;
    return own ? cache.items()[1] : none();
}

Value labelled(const Value& results, const Value& label) {
    const Sequence& items = items_of(results);
    Value copy = Value::sequence(Kind::kTuple, items.size());
    for (Index i = 0; i < items.size(); ++i) {
        copy.item(i) = i + 1 < items.size() ? items[i] : tuple_of(label, items[i]);
    }
    return copy;
}

Value ask(const Instruction& instruction, const Step& step, Slots& args) {
    Value cache;
    if (instruction.takes_cache) cache = std::exchange(args.back(), opened(args.back(), step.label));
    Value result = step.kernel(args.data(), /*consumes=*/true);
    if (instruction.takes_cache) args.back() = std::move(cache);
    return instruction.makes_cache && !result.is_passed() ? labelled(result, step.label) : result;
}

}  // namespace

Value Pattern::take(Slots& slots) const {
    if (form == kLiteral) return literal;
    if (form == kCopy) return slots[slot];
    if (form == kMove) return std::move(slots[slot]);
    Value sequence = Value::sequence(form == kTuple ? Kind::kTuple : Kind::kList, parts.size());
    for (std::size_t i = 0; i < parts.size(); ++i) sequence.item(i) = parts[i].take(slots);
    return sequence;
}

void Pattern::put(Value value, Slots& slots) const {
    if (form == kLiteral) return;
    if (form == kCopy || form == kMove) {
        slots[slot] = std::move(value);
        return;
    }
    const Sequence& items = items_of(value);
    expect(items.size() == Index(parts.size()), "as many results as were recorded");
    for (Index i = 0; i < items.size(); ++i) {
        parts[i].put(items.is_unique() ? Value(std::move(value.item(i))) : items[i], slots);
    }
}

Value Program::from_python(PyObject* object) const {
    return to_value(object, device_.get() == Py_None ? kNumPy : kChainerx);
}

Ref Program::into_python(Value value) const {
    if (device_.get() == Py_None) return to_python(std::move(value));
    return to_chainerx(std::move(value), device_.get());
}

Value Program::call_python(const Instruction& instruction, PyObject* function, Slots& args) const {
    const Ref given = Ref::steal(PyTuple_New(args.size()));
    for (std::size_t i = 0; i < args.size(); ++i) {
        PyTuple_SET_ITEM(given.get(), i, into_python(std::move(args[i])).release());
    }
    const Ref result = Ref::steal(PyObject_Call(function, given.get(), nullptr));
    if (!instruction.is_callback) return from_python(result.get());
    const Ref items = Ref::steal(PySequence_Tuple(result.get()));
    Value values = Value::sequence(Kind::kTuple, PyTuple_GET_SIZE(items.get()));
    for (Index i = 0; i < values.items().size(); ++i) {
        PyObject* const item = PyTuple_GET_ITEM(items.get(), i);
        values.item(i) = PyArray_Check(item) || as_ndarray(item) ? from_python(item) : opaque(item);
    }
    return values;
}

void Program::execute(PyObject* functions, Slots& slots) const {
    Slots args;
    const char* name = "compile";
    try {
        std::optional<WithoutGil> released;
        for (std::size_t i = 0; i < instructions_.size(); ++i) {
            const Instruction& instruction = instructions_[i];
            if (instruction.frees_gil && !released) released.emplace();
            for (const Pattern& pattern : instruction.args) args.push_back(pattern.take(slots));
            Value result = hand_over();
            for (const Step& step : instruction.line) {
                name = step.kernel.kernel->name;
                if (step.kernel.kernel->needs_gil) released.reset();
                if (result = ask(instruction, step, args); !result.is_passed()) break;
            }
            if (result.is_passed()) {
                released.reset();
                result = call_python(instruction, PyTuple_GET_ITEM(functions, i), args);
            }
            args.clear();
            instruction.result.put(std::move(result), slots);
            for (Index slot : instruction.drops) slots[slot] = none();
        }
    } catch (...) {
        raise_current(name, args.data(), args.size());
        throw PythonError{};
    }
}

Ref Program::run(PyObject* functions, PyObject* inputs) const {
    const Ref given = Ref::steal(PySequence_Tuple(inputs));
    expect(PyTuple_GET_SIZE(given.get()) == Index(inputs_.size()), "one object for each input");
    expect(PyTuple_Check(functions) && PyTuple_GET_SIZE(functions) == Index(instructions_.size()),
           "one function for each instruction");
    Slots slots = start_;
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
        slots[inputs_[i]] = from_python(PyTuple_GET_ITEM(given.get(), i));
    }
    execute(functions, slots);

    // A value becomes one object, however often it is an output. Moved out, it can own its memory.
    std::vector<Ref> objects(slots.size());
    Ref results = Ref::steal(PyList_New(0));
    for (Index slot : outputs_) {
        if (!objects[slot].get()) objects[slot] = into_python(std::move(slots[slot]));
        if (PyList_Append(results.get(), objects[slot].get())) throw PythonError{};
    }
    return results;
}

}  // namespace kusari::executor
