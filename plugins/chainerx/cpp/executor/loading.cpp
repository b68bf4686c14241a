// Reads a program from its description in Python, and checks every number in that.
#include "executor/program.hpp"

namespace kusari::executor {
namespace {

// Taking the GIL back can mean waiting for another thread, so a few small kernels run with it. They
// still let go of it for long work.
constexpr Index kWorthFreeing = 8;

std::vector<Ref> parts_of(PyObject* sequence) {
    const Ref tuple = Ref::steal(PySequence_Tuple(sequence));
    std::vector<Ref> parts;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(tuple.get()); ++i) {
        parts.push_back(Ref::borrow(PyTuple_GET_ITEM(tuple.get(), i)));
    }
    return parts;
}

std::vector<Ref> fields_of(PyObject* record, std::size_t count) {
    std::vector<Ref> fields = parts_of(record);
    expect(fields.size() == count, "records with all of their fields");
    return fields;
}

bool is_compiled(const Instruction& instruction) {
    return !instruction.line.empty() && !instruction.line[0].kernel.kernel->needs_gil;
}

}  // namespace

Index Program::slot_of(PyObject* object) const {
    const Index slot = integer_of(to_value(object));
    expect(0 <= slot && slot < Index(start_.size()), "slots that the program has");
    return slot;
}

Pattern Program::pattern_of(PyObject* object, int depth) const {
    const std::vector<Ref> fields = fields_of(object, 2);
    const Index form = integer_of(to_value(fields[0].get()));
    expect(depth < 8 && Pattern::kLiteral <= form && form <= Pattern::kList, "a pattern");
    Pattern pattern;
    pattern.form = Pattern::Form(form);
    if (form == Pattern::kLiteral) {
        pattern.literal = from_python(fields[1].get());
    } else if (form == Pattern::kCopy || form == Pattern::kMove) {
        pattern.slot = slot_of(fields[1].get());
    } else {
        for (const Ref& part : parts_of(fields[1].get())) {
            pattern.parts.push_back(pattern_of(part.get(), depth + 1));
        }
    }
    return pattern;
}

Instruction Program::instruction_of(PyObject* record) const {
    const std::vector<Ref> fields = fields_of(record, 7);
    Instruction instruction;
    for (const Ref& arg : parts_of(fields[1].get())) {
        instruction.args.push_back(pattern_of(arg.get(), 0));
    }
    instruction.result = pattern_of(fields[2].get(), 0);
    for (const Ref& slot : parts_of(fields[3].get())) {
        instruction.drops.push_back(slot_of(slot.get()));
    }
    instruction.makes_cache = fields[4].get() == Py_True;
    instruction.takes_cache = fields[5].get() == Py_True && !instruction.args.empty();
    instruction.is_callback = fields[6].get() == Py_True;
    for (const Ref& entry : parts_of(fields[0].get())) {
        const std::vector<Ref> pair = fields_of(entry.get(), 2);
        for (const Bound& kernel : line_in(pair[0].get())) {
            expect(kernel.kernel->arity == Index(instruction.args.size()), "a kernel's arguments");
            instruction.line.push_back({kernel, opaque(pair[1].get())});
        }
    }
    return instruction;
}

Program::Program(PyObject* start, PyObject* inputs, PyObject* instructions, PyObject* outputs,
                 PyObject* device)
    : device_(Ref::borrow(device)) {
    for (const Ref& each : parts_of(start)) start_.push_back(from_python(each.get()));
    for (const Ref& each : parts_of(inputs)) inputs_.push_back(slot_of(each.get()));
    for (const Ref& each : parts_of(outputs)) outputs_.push_back(slot_of(each.get()));
    for (const Ref& each : parts_of(instructions)) {
        instructions_.push_back(instruction_of(each.get()));
    }
    Index ahead = 0;
    for (Index i = instructions_.size(); i--;) {
        ahead = is_compiled(instructions_[i]) ? ahead + 1 : 0;
        instructions_[i].frees_gil = ahead >= kWorthFreeing;
    }
}

}  // namespace kusari::executor
