import numpy
import pytest
from scipy.special import log_expit
from support import assert_close, check, uniform

import kusari
from kusari import functions as F
from kusari import links as L
from kusari.backend import to_host
from kusari.errors import IndexOutOfRange
from kusari.utils import WalkerAlias

TREE = ((0, 1), ((2, 3), 6))
TURNS = {0: [1, 1, 0, 0], 1: [1, -1, 0, 0], 3: [-1, 0, 1, -1], 6: [-1, 0, -1, 0], -1: [0] * 4}


def test_hierarchical_softmax(backend):
    link = L.BinaryHierarchicalSoftmax(3, TREE).to_device(backend.device)
    turns = numpy.array(list(TURNS.values()))

    def function(x, t, W):
        link.W = W
        return link(x, t)

    def reference(x, t, W):
        return -log_expit(turns * (x @ W.T))[turns != 0].sum()

    check(backend, function, reference, uniform(5, 3), numpy.array(list(TURNS), "i"), uniform(4, 3))


@pytest.mark.parametrize("label", [5, 7, -2])
def test_a_word_that_is_no_leaf_is_named(backend, label):
    link = L.BinaryHierarchicalSoftmax(3, TREE, numpy.float64).to_device(backend.device)
    with pytest.raises(IndexOutOfRange, match=f"the label {label} "):
        link(backend.get_array(uniform(1, 3)), backend.get_array(numpy.array([label])))
        backend.device.synchronize()


@pytest.mark.parametrize("tree", [(0, 1, 2), (0, (1, 0)), (0, -1), 0])
def test_bad_trees(tree):
    with pytest.raises(ValueError, match="BinaryHierarchicalSoftmax: expected"):
        L.BinaryHierarchicalSoftmax(3, tree)


def test_a_deep_tree_needs_no_recursion():
    tree = 0
    for word in range(1, 3000):
        tree = (tree, word)
    link = L.BinaryHierarchicalSoftmax(1, tree, numpy.float64)
    assert_close(link(numpy.zeros((1, 1)), numpy.array([0])), 2999 * numpy.log(2))


def test_huffman_ties_break_as_in_chainer():
    tree = L.BinaryHierarchicalSoftmax.create_huffman_tree({0: 1, 1: 1, 2: 2, 3: 2, 4: 4})
    assert tree == (4, (3, ((0, 1), 2)))


def test_walker_alias(backend):
    weights = numpy.array([5, 0, 3, 11, 1])
    sampler = WalkerAlias(weights).to_device(backend.device)
    draws = sampler.sample((200, 100))
    assert backend.device.is_array_supported(draws)
    assert (draws.shape, draws.dtype) == ((200, 100), numpy.int32)
    shares = numpy.bincount(to_host(draws).ravel()) / draws.size
    assert shares[1] == 0
    assert shares == pytest.approx(weights / 20, abs=0.02)


@pytest.mark.parametrize("weights", [[], [0, 0], [2, -1], [[1]], [numpy.nan], [numpy.inf]])
def test_walker_alias_refuses(weights):
    with pytest.raises(ValueError, match="WalkerAlias: expected"):
        WalkerAlias(weights)


def test_sampled_links(backend):
    x, t = backend.get_array(uniform(2, 3).astype("f")), backend.get_array(numpy.array([0, 2]))
    link = L.NegativeSampling(3, [0, 4, 0], 2).to_device(backend.device)
    loss, samples = link(x, t, "no", return_samples=True)
    assert_close(samples, [[0, 1, 1], [2, 1, 1]])
    assert_close(loss, [3 * numpy.log(2)] * 2)
    link = L.BlackOut(3, [0, 4, 0], 2).to_device(backend.device)
    assert_close(link(x, t), to_host(F.black_out(x, t, link.W, numpy.ones((2, 2), "i")).array))


def test_a_copy_moves_without_its_original(backend):
    link = L.NegativeSampling(3, [1, 2], 2)
    link.copy().to_device(backend.device)
    assert link.sampler.device is link.device


@pytest.mark.parametrize("key", [-1, 0, "t"])
def test_classifier_reports(key):
    x, t = uniform(4, 3), numpy.array([0, 1, 2, 0])
    model, reporter, seen = L.Classifier(F.tanh, label_key=key), kusari.Reporter(), {}
    reporter.add_observer("main", model)
    with reporter.scope(seen):
        loss = model(x, t=t) if key == "t" else model(*((x, t) if key else (t, x)))
    assert_close(loss, F.softmax_cross_entropy(numpy.tanh(x), t).array)
    assert_close(seen["main/loss"], loss.array)
    assert_close(seen["main/accuracy"], (x.argmax(1) == t).mean())


def test_classifier_names_a_missing_label():
    with pytest.raises(ValueError, match="key 't'"):
        L.Classifier(F.tanh, label_key="t")(uniform(4, 3))


@pytest.mark.parametrize("ignored", [-1, 255, 1])
def test_a_classifiers_accuracy_leaves_out_what_its_loss_ignores(backend, ignored):
    model = L.Classifier(
        F.identity, lambda y, t: F.softmax_cross_entropy(y, t, ignore_label=ignored)
    )
    y, t = backend.get_array([numpy.array([[1, 0], [1, 0]], "f"), numpy.array([0, ignored], "i")])
    with kusari.no_backprop_mode():
        model(y, t)
    assert model.accuracy.item() == 1
