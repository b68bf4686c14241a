"""Updaters, on the host and on the simulated accelerator."""

import numpy
import pytest

import kusari
import kusari.links as L
from kusari.iterators import SerialIterator
from kusari.training import ParallelUpdater, StandardUpdater, Trainer
from kusari.training.updaters import MultiprocessParallelUpdater

X = numpy.random.RandomState(0).randn(12, 4).astype(numpy.float32)
DATA = [(x, numpy.int32(x[:3].argmax())) for x in X]


def batches(size, data=DATA, **options):
    return SerialIterator(data, size, shuffle=False, **options)


def sgd(lr):
    kusari.seed(0)
    return kusari.optimizers.SGD(lr).setup(L.Classifier(L.Linear(None, 3)))


def weights(updater, steps=5):
    for _ in range(steps):
        updater.update()
    return kusari.backend.to_host(updater.get_optimizer("main").target.predictor.W.array)


@pytest.fixture(params=[("@numpy", "@numpy"), ("@sim:0", "@sim:1"), ("@sim:1", "@numpy")], ids=str)
def pair(request):
    pytest.importorskip("kusari_simulated")
    return request.param


def test_equals_a_loop_by_hand(backend):
    optimizer = sgd(0.5)
    optimizer.target.to_device(backend.device)
    for start in (0, 4, 8, 0, 4):
        batch = kusari.dataset.concat_examples(DATA[start : start + 4], backend.device)
        optimizer.update(optimizer.target, *batch)
    updater = StandardUpdater(batches(4), sgd(0.5), device=backend.device, loss_scale=8)
    kusari.testing.assert_allclose(weights(updater), optimizer.target.predictor.W.array)
    assert (updater.iteration, updater.epoch, updater.get_optimizer("main").epoch) == (5, 1, 1)


@pytest.mark.parametrize("loss_scale", [None, 16])
def test_parallel_updater_sums_the_gradients(pair, loss_scale):
    expected = weights(StandardUpdater(batches(4), sgd(0.5)))
    devices = {"second": pair[1], "main": pair[0]}
    updater = ParallelUpdater(batches(4), sgd(0.25), devices=devices, loss_scale=loss_scale)
    numpy.testing.assert_allclose(weights(updater), expected, atol=1e-6)
    assert updater._models["second"].predictor.W.device.name == pair[1]


def test_a_batch_with_fewer_examples_than_devices(pair):
    updater = ParallelUpdater(batches(1), sgd(0.5), devices={"main": pair[0], "b": pair[1]})
    actual = weights(updater)
    assert (actual == weights(StandardUpdater(batches(1), sgd(0.5), device=pair[0]))).all()


def test_an_iterator_for_each_device_averages_and_resumes(pair, tmp_path):
    def build(iterations):
        iterators = [batches(2, DATA[0::2]), batches(2, DATA[1::2])]
        updater = MultiprocessParallelUpdater(iterators, sgd(0.5), devices=pair)
        return Trainer(updater, (iterations, "iteration"), tmp_path)

    expected = weights(StandardUpdater(batches(4), sgd(0.5)))
    first = build(2)
    first.run()
    second = build(5)
    kusari.testing.save_and_load_npz(first, second)
    second.run()
    numpy.testing.assert_allclose(weights(second.updater, 0), expected, atol=1e-6)
    assert {"main/loss", "replica1/loss"} <= second.observation.keys()


def test_a_model_that_spans_devices_stays_where_it_is():
    pytest.importorskip("kusari_simulated")
    optimizer = sgd(1)
    optimizer.target.predictor.to_device("@sim:1")
    with pytest.warns(FutureWarning, match="input_device"):
        StandardUpdater(batches(4), optimizer, device="@sim:0")
    assert optimizer.target.predictor.device.name == "@sim:1"


def test_bad_arguments():
    with pytest.raises(ValueError, match="call setup"):
        StandardUpdater(batches(4), kusari.optimizers.SGD())
    with pytest.raises(ValueError, match="named 'main'"):
        ParallelUpdater(batches(4), sgd(1), devices={"a": -1})
    with pytest.raises(ValueError, match="each of the 2 devices, got 1"):
        MultiprocessParallelUpdater([batches(4)], sgd(1), devices=[-1, -1])


def test_an_iterator_with_a_state_of_its_own_is_saved():
    class Own(SerialIterator):
        def __init__(self):
            self.count = 3

        def serialize(self, serializer):
            self.count = serializer("count", self.count)

    updater = StandardUpdater(Own(), kusari.optimizers.SGD().setup(kusari.links.Linear(1, 1)))
    assert kusari.serializers.npz.serialize(updater)["iterator:main/count"] == 3
