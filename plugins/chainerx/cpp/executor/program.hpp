// A plan of kusari.compile as a list of instructions over slots of Values.
#pragma once

#include "ndarray/ndarray.hpp"

namespace kusari::executor {

using Slots = std::vector<Value>;

// Where an argument comes from, or where a result goes.
struct Pattern {
    enum Form { kLiteral, kCopy, kMove, kTuple, kList } form = kLiteral;
    Index slot = 0;
    Value literal;
    std::vector<Pattern> parts;

    // A value that is moved may be written over by the kernel.
    Value take(Slots& slots) const;
    void put(Value value, Slots& slots) const;
};

struct Step {
    Bound kernel;
    Value label;  // of the caches that it makes and takes
};

struct Instruction {
    std::vector<Step> line;  // asked in turn, and after them the Python function
    std::vector<Pattern> args;
    Pattern result;
    std::vector<Index> drops;
    bool makes_cache = false, takes_cache = false;
    bool is_callback = false;  // whose results are no business of kernels, unless they are arrays
    bool frees_gil = false;    // so many compiled kernels start here that it is worth letting go
};

// It refers to no Python function, so that the cycle collector sees who does.
class Program {
public:
    // executor.py describes the arguments.
    Program(PyObject* start, PyObject* inputs, PyObject* instructions, PyObject* outputs,
            PyObject* device);

    // `functions` has one for each instruction. Needs the GIL, and lets go of it meanwhile.
    Ref run(PyObject* functions, PyObject* inputs) const;

private:
    Value from_python(PyObject* object) const;
    Ref into_python(Value value) const;
    Pattern pattern_of(PyObject* object, int depth) const;
    Index slot_of(PyObject* object) const;
    Instruction instruction_of(PyObject* fields) const;
    Value call_python(const Instruction& instruction, PyObject* function, Slots& args) const;
    void execute(PyObject* functions, Slots& slots) const;

    Ref device_;  // None for NumPy's arrays
    Slots start_;
    std::vector<Index> inputs_, outputs_;
    std::vector<Instruction> instructions_;
};

}  // namespace kusari::executor
