import numpy
import pytest

import kusari
from kusari import extend
from kusari.runtime import registry
from kusari.runtime.plugins import plugins
from kusari.testing import conformance
from kusari.testing.conformance import paste, runner
from kusari.testing.conformance.registry import reference


@pytest.mark.parametrize("kernel", sorted(extend.DECLARATIONS))
def test_kernel(backend, kernel):
    verdict = conformance.check_kernel(backend.device, kernel)
    assert not verdict.failures, "\n".join(verdict.failures[:5])
    assert verdict.status in ("own", "inherited"), verdict


def test_transfers(backend):
    assert conformance.check_transfers(backend.device).status == "own"


def verdict_for(name, kernel):
    table = extend.KernelTable("mine", extend.array_kernels(numpy))
    table[name] = kernel

    class Mine(type(kusari.get_device(-1))):
        name = "@mine"

        def kernel_table(self):
            return table

    return conformance.check_kernel(Mine(), name)


def _changes_its_input(x):
    y = numpy.asarray(-x)
    x[...] = 0
    return y


def _uniform(seed, shape):
    return numpy.random.default_rng(seed).random(shape, "f")


def _ignores_strides(x):
    return numpy.asarray(-x.ravel("K").reshape(x.shape))


@pytest.mark.parametrize(
    ("name", "kernel", "complaint"),
    [
        ("neg", lambda x: numpy.asarray(-x * 1.001), "not"),
        ("neg", lambda x: -x, "a result is a float"),
        ("neg", lambda x: numpy.asarray(-x, "d"), "not float16"),
        ("neg", _changes_its_input, "was changed"),
        ("neg", _ignores_strides, "channels last"),
        ("copy", lambda x: x, "shares memory"),
        ("relu", lambda x: numpy.where(x > 0, x, 0), "not nan"),
        ("sum", lambda x, axes: numpy.asarray(x.sum(axes, x.dtype, keepdims=True)), "float16[9000"),
        ("accumulate", lambda target, source: None, "argument 0"),
        ("check_indices", lambda *args: None, "raised None"),
        ("dropout", lambda x, ratio: (x.copy(), numpy.ones(x.shape, bool)), "wrong values"),
        ("random_uniform", lambda shape: _uniform(0, shape), "drew the same"),
        ("random_uniform", lambda shape: _uniform(None, shape), "set_random_state"),
        ("fixed_batch_norm", lambda *args: reference.fixed_batch_norm(*args[:-1], 2e-5), "[6, 3]"),
    ],
)
def test_a_faulty_kernel_is_caught(name, kernel, complaint):
    verdict = verdict_for(name, kernel)
    assert verdict.status == "wrong"
    assert any(complaint in failure for failure in verdict.failures)


def test_a_kernel_that_declines_everything_is_not_shown_as_passed():
    verdict = verdict_for("neg", lambda x: extend.decline("shy"))
    assert verdict.status == "declined"
    assert set(verdict.declined) == {"shy", "its table does not claim bfloat16"}
    assert verdict.declined.total() == verdict.served["native"]


def test_command_prints_each_kernel(capsys):
    assert conformance.main(["@numpy", "-k", "add", "-k", "gelu"]) == 0
    rows = [line.split()[:2] for line in capsys.readouterr().out.splitlines()]
    assert rows[1:4] == [["(transfers)", "own"], ["add", "own"], ["gelu", "inherited"]]


class Box:
    def __init__(self, values):
        self.values = values
        self.shape, self.dtype = values.shape, values.dtype
        self.ndim, self.size = values.ndim, values.size


@pytest.fixture
def check(monkeypatch, capsys):
    """Runs the command on a device that has only the given kernels."""

    def run(kernels, *names, send=numpy.array):
        table = extend.KernelTable("mine")
        for name, kernel in kernels.items():
            table[name] = kernel

        class Mine(extend.Device):
            name, array_type = "@mine", Box

            def from_host(self, array):
                return Box(send(array))

            def to_host(self, array):
                return array.values.copy()

            def kernel_table(self):
                return table

        monkeypatch.setitem(plugins().backends, "@mine", extend.Backend("@mine", [Mine()]))
        status = conformance.main(["@mine", *(f"-k{name}" for name in names)])
        lines = capsys.readouterr().out.splitlines()[1:]
        return status, {x.split()[0]: x.split()[1:] for x in lines if x[0] != " "}, lines

    yield run
    registry._finders.pop(Box, None)


def _negative(x):
    return Box(numpy.array(-x.values))


@pytest.mark.parametrize("helper", ["get_item", "transpose", "assign"])
@pytest.mark.parametrize("fault", [lambda *_: 1 / 0, lambda x, _: _negative(x)])
def test_a_right_kernel_is_not_blamed_for_a_wrong_one(check, helper, fault):
    status, rows, _ = check({"neg": _negative, helper: fault}, "neg", helper)
    assert (status, rows["neg"][0], rows[helper][0]) == (1, "own", "wrong")


def test_a_composition_names_its_wrong_primitive(check):
    status, rows, _ = check({"sum": lambda x, axes: x}, "log_softmax")
    assert (status, rows["log_softmax"], rows["sum"][0]) == (1, ["blocked", "by", "sum"], "wrong")


def test_no_kernel_is_judged_through_a_wrong_transfer(check):
    def send(array):
        return array.astype("f").astype(array.dtype)

    status, rows, _ = check({"neg": _negative}, "neg", send=send)
    assert (status, rows["(transfers)"][0], "neg" in rows) == (1, "wrong", False)


def test_the_smallest_failing_input_can_be_pasted(check, capsys):
    def neg(x):
        return _negative(x) if x.size < 5 else Box(numpy.full_like(x.values, 7))

    line = check({"neg": neg}, "neg")[2][-2].strip()
    assert "'neg', array([" in line
    exec(line, {})
    assert capsys.readouterr().out == "[7. 7. 7. 7. 7.]\n"


@pytest.mark.parametrize("kernel", sorted(extend.DECLARATIONS))
def test_the_line_of_any_kernel_runs(kernel, capsys):
    args = runner.sample_arguments(kernel, 0, "float32")
    case = runner.Case(0, numpy.dtype("f"), ("strided",), args)
    exec(paste.line_for(kusari.get_device("@numpy"), kernel, case, [("use_overlays", False)]), {})
    assert capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "formula"),
    [
        ("tanh", lambda x: (numpy.exp(2 * x) - 1) / (numpy.exp(2 * x) + 1)),
        ("expm1", lambda x: numpy.exp(x) - 1),
        ("log1p", lambda x: numpy.log(1 + x)),
        ("exp", lambda x: numpy.where(x < -12, 0, numpy.exp(x))),
    ],
)
def test_a_formula_that_fails_in_the_tails_is_wrong(check, name, formula):
    def kernel(x):
        return Box(numpy.array(formula(x.values.astype("d"))).astype(x.dtype))

    assert check({name: kernel}, name)[1][name][0] == "wrong"


@pytest.mark.parametrize("send", [numpy.abs, numpy.nan_to_num, lambda a: a + (a.dtype == bool)])
def test_a_transfer_that_loses_signs_or_special_values_is_the_culprit(check, send):
    _, rows, _ = check({"neg": _negative}, "neg", send=lambda a: numpy.array(send(a), a.dtype))
    assert (rows["(transfers)"][0], "neg" in rows) == ("wrong", False)
