"""Promotion, indexing and writing over random arrays; the members of an array; devices."""

import operator
import threading

import numpy
import pytest
from chainerx_api_support import chx, device  # noqa: F401
from numpy.testing import assert_allclose, assert_array_equal

import kusari

DTYPES = [numpy.dtype(name) for name in chx.testing.all_dtypes]
OPERATORS = [
    getattr(operator, name)
    for name in ["add", "sub", "mul", "truediv", "floordiv", "mod", "lt", "eq"]
]


def promoted(a, b):
    """NumPy's promotion within a kind; across kinds, the higher one's dtype."""
    ranks = [{"b": 0, "u": 1, "i": 1, "f": 2}[dtype.kind] for dtype in (a, b)]
    return numpy.promote_types(a, b) if ranks[0] == ranks[1] else a if ranks[0] > ranks[1] else b


def strided(random, shape, dtype, device):
    """Whole numbers from 1 to 9, in NumPy and on the device, with axes reversed or stepped."""
    base = random.integers(1, 10, [2 * n for n in shape[::-1]]).astype(dtype)
    index = (*(slice(None, None, random.choice([-2, 2])) for _ in shape), ...)
    return numpy.asarray(base)[index].T, chx.array(base, device=device)[index].T


def test_operators_promote(device):
    random = numpy.random.default_rng(0)
    for first, second in ((a, b) for a in DTYPES for b in DTYPES[1:]):
        shape = random.integers(0, 4, random.integers(4))
        a, x = strided(random, shape, first, device)
        b, y = strided(random, shape[random.integers(3) :], second, device)
        number = random.choice(numpy.array([3, 2.5, numpy.int8(3), numpy.float64(2.5)], object))
        with_number = promoted(first, numpy.dtype("f")) if number == 2.5 else numpy.dtype("i")
        if first.kind == "f" or (first.kind != "b" and number == 3):
            with_number = first
        for left, right, values, dtype in (
            (x, y, (a, b), promoted(first, second)),
            (number, x, (number, a), with_number),
        ):
            for apply in OPERATORS:
                inner = "f" if apply is operator.truediv and dtype.kind != "f" else dtype
                expected = numpy.asarray(apply(*(numpy.asarray(v).astype(inner) for v in values)))
                assert_allclose(chx.to_numpy(apply(left, right)), expected, 1e-6, strict=True)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_result_dtypes(device, dtype):
    x, is_float = chx.array([[1, 0], [1, 1]], dtype, device=device), dtype.kind == "f"
    for y in (chx.exp(x), x.mean(), x.var(), x / x.max(), chx.floor(x), chx.relu(x)):
        assert y.dtype == (dtype if is_float else "f")
    for y in (x.sum(), x.cumsum(), x.prod()):
        assert y.dtype == (dtype if is_float else "l")
    for y in (x.max(), x.dot(x), x * x, chx.tril(x), chx.diag(x[0]), chx.where(x, x, True)):
        assert y.dtype == dtype
    assert (x.sum().item(), x.dot(x).tolist()[0], x.argmin().item()) == (3, [1, 0], 1)
    assert (x < 1000).all() and (x > -1000).all() and chx.isfinite(x).all()


def random_index(random, shape):
    index, count = [], random.integers(1, 4)
    for length in shape[: random.integers(len(shape) + 1)]:
        mask = numpy.arange(length) == random.integers(length)
        choices = [
            int(random.integers(-length, length)),
            slice(*random.integers(-4, 5, 2), random.choice([-2, -1, 1, 2])),
            slice(None),
            random.permutation(length)[:1].repeat(count) - length,
            random.integers(length, size=(1, 1)).tolist(),
            mask,
        ]
        index += [choices[random.integers(len(choices))]] + [None] * (random.random() < 0.2)
    return (*index, ...) if random.random() < 0.3 else tuple(index)


def test_reading_writing_and_differentiating_by_index(device):
    random = numpy.random.default_rng(1)
    for _ in range(200):
        shape = random.integers(1, 5, random.integers(4))
        a, x = strided(random, shape, "f", device)
        index = random_index(random, shape)
        ours = tuple(device.send(i) if type(i) is numpy.ndarray else i for i in index)
        assert_array_equal(chx.to_numpy(x[ours]), a[index], strict=True)

        tracking, counts = x.view().require_grad(), numpy.zeros_like(a)
        tracking[ours].backward()
        numpy.add.at(counts, index, 1)
        assert_array_equal(chx.to_numpy(tracking.grad), counts)

        a[index] *= -2
        x[ours] *= -2
        assert_array_equal(chx.to_numpy(x), a)


def test_writes_may_overlap_their_source(device):
    x = chx.arange(40.0, device=device)
    x[1:] = x[:-1]
    x[::-1] += x
    x[x > 37] = 0.5
    assert x.tolist() == [0.5] + [37] * 38 + [0.5]


def test_out_copyto_and_fill(device):
    x = chx.array([-1, 2], "f", device=device)
    assert chx.maximum(x, 0, out=x) is x and x.tolist() == [0, 2]
    chx.copyto(x, numpy.int8([7, 8]), where=x > 0)
    assert x.tolist() == [0, 8]
    x.fill(numpy.float64(0.5))
    chx.clip(x, 1, 2, out=x[:])
    chx.add.at(x, [0, 0], 1)
    assert x.tolist() == [3, 1]


def test_numbers_alone_give_a_number(device):
    with chx.using_device(device):
        assert chx.sqrt(2) == chx.power(2, 0.5) == 2**0.5 and chx.maximum(1, 2) == 2
        assert (chx.ones(1) * chx.log(2.0)).dtype == "f"


def test_shuffle_and_seed(device):
    x, expected = chx.arange(9, device=device), numpy.random.RandomState(3).permutation(9)
    chx.random.seed(3)
    chx.random.shuffle(x)
    assert x.tolist() == expected.tolist()


def test_conversions(device):
    x = chx.array([[2.5]], "f", device=device)
    assert (float(x), int(x), bool(x), x.item(), f"{x:.2f}") == (2.5, 2, True, 2.5, "2.50")
    assert [row.tolist() for row in x] == [[2.5]] and 2.5 in x and x != None  # noqa: E711
    assert "abc"[x.astype("i")[0, 0]] == "c"
    assert repr(x) == f"array([[2.5]], shape=(1, 1), dtype=float32, device='{device}')"
    with pytest.raises(TypeError):
        hash(x)


def test_what_shares_memory_on_the_host():
    source = numpy.zeros(2, "f")
    shared, copied = chx.asarray(source), chx.array(source)
    views = shared, chx.to_numpy(shared, copy=False), chx.frombuffer(source), shared.reshape(1, 2)
    copies = copied, chx.to_numpy(shared), shared.flatten(), shared.astype("f"), chx.array(shared)
    source += 1
    assert all(x.all() for x in views) and not any(x.any() for x in copies)
    assert chx.asarray(shared) is shared.astype("f", copy=False) is shared.to_device("native", 0)


def test_devices_backends_and_contexts():
    second, backend = chx.get_device("native", 1), chx.get_backend("native")
    assert isinstance(second, chx.Device) and isinstance(backend, chx.Backend)
    assert second is kusari.get_device("native:1") is chx.Context().get_device("native:1")
    assert second.backend is backend and backend.get_device(1) is second and second.index == 1
    assert second.context is backend.context and backend.get_device_count() >= 2
    assert isinstance(chx.ones(1), chx.ndarray) and chx.ndarray((2,), "f", second).device is second


def test_the_default_device_belongs_to_a_thread():
    seen = []

    def work():
        seen.append(chx.get_default_device())
        chx.set_default_device("native:1")
        seen.append(chx.zeros(1).device)

    with chx.using_device("native:1") as scope:
        assert chx.zeros(1).device is scope.device
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
    assert [each.name for each in (*seen, chx.get_default_device())] == [
        "native:0",
        "native:1",
        "native:0",
    ]


def test_import_chainerx_gives_the_devices_module(device):
    import chainerx.testing
    from chainerx.linalg import inv

    x = chx.ones(1, device=device)
    assert chainerx is chx is device.xp is kusari.backend.get_array_module(x)
    assert chainerx.is_available() and inv is chx.linalg.inv
    assert (chx.float32, chx.bool, chx.newaxis, chx.NINF) == (numpy.float32, bool, None, -numpy.inf)
    chainerx.testing.assert_allclose(x, [1.01], atol=0.02)
    with pytest.raises(AssertionError, match="dtypes differ"):
        chainerx.testing.assert_array_equal_ex(x, numpy.ones(1))
