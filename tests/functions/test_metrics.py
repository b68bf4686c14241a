import numpy
import pytest
from support import check, distinct, uniform

import kusari
from kusari import functions as F
from kusari.errors import IndexOutOfRange, InvalidType


@pytest.mark.parametrize("ignore", [None, 0, -1])
@pytest.mark.parametrize(("scores", "labels"), [((9, 3), (9,)), ((4, 3, 5, 1), (4, 5))])
def test_accuracy(backend, ignore, scores, labels):
    check(
        backend,
        lambda y, t: F.accuracy(y, t, ignore),
        lambda y, t: (y.argmax(1).reshape(labels) == t)[t != ignore].mean(),
        distinct(*scores),
        numpy.random.randint(0 if ignore == 0 else -1, 3, labels),
        order=0,
    )


def test_a_metric_holds_no_graph():
    y = F.tanh(kusari.Variable(uniform(2, 3)))
    result = F.accuracy(y, numpy.zeros(2, "i"))
    assert not result.requires_grad
    assert y.node not in result.creator.inputs


def test_accuracy_refuses_bad_labels(backend):
    y = backend.get_array(uniform(2, 3))
    with pytest.raises(InvalidType, match="Accuracy"):
        F.accuracy(y, backend.get_array(numpy.zeros(3, "i")))
    with pytest.raises(IndexOutOfRange, match="accuracy: the label 3 "):
        F.accuracy(y, backend.get_array(numpy.array([0, 3])))
        backend.device.synchronize()
