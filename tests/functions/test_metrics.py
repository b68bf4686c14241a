import numpy
import pytest
from sklearn import metrics
from support import assert_close, check, distinct, uniform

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


def test_binary_accuracy(backend):
    y, t = numpy.array([[0.0, -1, 2], [3, -4, 5]]), numpy.array([[1, 0, 0], [-1, 1, 1]], "b")
    check(backend, F.binary_accuracy, lambda y, t: 3 / 5, y, t, order=0)
    check(backend, F.binary_accuracy, lambda y, t: 0.0, y, t * 0 - 1, order=0)


@pytest.mark.parametrize(("label_num", "classes"), [(None, 3), (4, 4)])
def test_classification_summary(backend, label_num, classes):
    y, t = distinct(60, 4), numpy.random.randint(-1, 3, 60).astype("b")
    expected = metrics.precision_recall_fscore_support(
        t[t >= 0], y.argmax(1)[t >= 0], beta=2, labels=range(classes), zero_division=numpy.nan
    )
    expected[2][3:] = numpy.nan  # a class without labels has no recall, and so no F score
    y, t = backend.get_array(y), backend.get_array(t)
    for actual, value in zip(F.classification_summary(y, t, label_num, 2), expected, strict=True):
        assert_close(actual, value)
    p, r, _, support = expected
    for function, value in {F.precision: p, F.recall: r, F.f1_score: 2 * p * r / (p + r)}.items():
        assert_close(function(y, t, label_num)[0], value)
        assert_close(function(y, t, label_num)[1], support)


@pytest.mark.parametrize(("metric", "shape"), [(F.binary_accuracy, (2,)), (F.recall, (2, 2))])
def test_labels_out_of_range_are_named(backend, metric, shape):
    with pytest.raises(IndexOutOfRange, match="the label 2 "):
        metric(backend.get_array(uniform(*shape)), backend.get_array(numpy.array([0, 2])))
        backend.device.synchronize()


@pytest.mark.parametrize("multioutput", ["uniform_average", "raw_values"])
@pytest.mark.parametrize("weighted", [False, True])
def test_r2_score(backend, multioutput, weighted):
    check(
        backend,
        lambda y, t, w=None: F.r2_score(y, t, w, multioutput),
        lambda y, t, w=None: metrics.r2_score(t, y, sample_weight=w, multioutput=multioutput),
        *(uniform(7, 2), uniform(7, 2), uniform(7, low=0.1))[: 2 + weighted],
        order=0,
    )


def test_r2_score_of_a_constant_target_is_zero():
    assert_close(F.r2_score(uniform(7), numpy.full(7, 0.1)), 0.0)
