"""Ranks against one process that has their combined batch."""

import copy
import io
import pickle
from unittest import mock

import numpy
import pytest
from support import assert_close

import kusari
import kusari.functions as F
import kusari.links as L
from kusari import distributed, optimizers, serializers
from kusari.backend import to_host
from kusari.distributed import replicas
from kusari.distributed.links import MultiNodeBatchNormalization, create_mnbn_model
from kusari.iterators import MultiprocessIterator, SerialIterator
from kusari.training import StandardUpdater, Trainer

ROUNDING = 1e-10


class Net(kusari.Chain):
    """It has lazy, tied and unused parameters, and running statistics."""

    def __init__(self, rng=None):
        super().__init__()
        with kusari.using_config("dtype", "float64"), self.init_scope():
            first = kusari.initializers.Normal(0.5, "d", rng=rng)
            self.first = L.Convolution2D(None, 3, 2, initialW=first, nobias=True)
            self.norm = L.BatchNormalization(3)
            self.square, self.twin = L.Linear(12, 12), L.Linear(12, 12)
            self.twin.W = self.square.W
            self.last = L.Linear(None, 3, initialW=kusari.initializers.Normal(0.5, "d"))
            self.unused = L.Linear(None, 2)

    def forward(self, x, t):
        h = F.tanh(self.square(self.norm(self.first(x))))
        return F.softmax_cross_entropy(self.last(self.twin(h)), t)


def examples(count, seed=0):
    rng = numpy.random.default_rng(seed)
    return rng.normal(1, 2, (count, 2, 3, 3)), rng.integers(0, 3, count)


def assert_alike(comm, model, reference, tolerance=ROUNDING):
    """Close to the reference, and the same bits on all ranks."""
    got, expected = serializers.npz.serialize(model), serializers.npz.serialize(reference)
    assert got.keys() == expected.keys()
    for key, first in comm.bcast_obj(got).items():
        if first.dtype.kind == "f":
            assert_close(got[key], expected[key], tolerance, key)
            numpy.testing.assert_array_equal(got[key], first, key)


def pair(comm, device, rule=optimizers.MomentumSGD, own_rng=False, **options):
    """A model for which each rank has another seed; and how to make rank 0's."""

    def make(seed):
        numpy.random.seed(seed)
        return Net(numpy.random.RandomState(seed) if own_rng else None).to_device(device)

    model = create_mnbn_model(make(comm.rank), comm)
    optimizer = distributed.create_multi_node_optimizer(rule(), comm, **options).setup(model)
    return optimizer, lambda: rule().setup(make(0))


def uneven_steps(comm, device, optimizer, alone):
    plans = [[3] * comm.size, range(2, comm.size + 2), [0, *range(2, comm.size + 1)]]
    batches = [examples(sum(sizes), seed) for seed, sizes in enumerate(plans)]
    for sizes, batch in zip(plans, batches, strict=True):
        start = sum(list(sizes)[: comm.rank])
        own = [each[start : start + sizes[comm.rank]] for each in batch]
        optimizer.update(optimizer.target, *device.send(own))
    reference = alone()
    for batch in batches:
        reference.update(reference.target, *device.send(batch))
    assert optimizer.t == reference.t == 3
    return reference


def check_uneven_and_empty_batches_from_the_first_update(comm, device):
    optimizer, alone = pair(comm, device)
    with mock.patch.object(replicas, "BUCKET_SIZE", 100):
        reference = uneven_steps(comm, device, optimizer, alone)
    assert_alike(comm, optimizer.target, reference.target)


def check_lazy_weights_from_a_generator_of_their_own(comm):
    device = kusari.get_device("@numpy")
    optimizer, alone = pair(comm, device, own_rng=True)
    reference = uneven_steps(comm, device, optimizer, alone)
    for got, expected in zip(
        *(o.target.params(False) for o in (optimizer, reference)), strict=True
    ):
        assert_close(got, expected.array, ROUNDING)


def check_a_trainer_on_uneven_shards(comm, device):
    """Shards run out at different times, and the last one is empty from the start."""
    lengths = [*range(3 * comm.size + 1, 4, -3), 0 if comm.size > 2 else 3]
    shards = [list(zip(*examples(n, rank), strict=True)) for rank, n in enumerate(lengths)]
    optimizer, alone = pair(comm, device, optimizers.Adam)
    kind = MultiprocessIterator if device.name == "@numpy" else SerialIterator
    workers = {"n_processes": 1} if kind is MultiprocessIterator else {}
    state = numpy.random.get_state()
    batches = kind(shards[comm.rank], 2, repeat=False, shuffle=False, **workers)
    numpy.random.set_state(state)
    updater = StandardUpdater(batches, optimizer, device=device)
    Trainer(updater, (1, "epoch"), ".").run()
    reference = alone()
    for start in range(0, max(lengths), 2):
        batch = [each for shard in shards for each in shard[start : start + 2]]
        reference.update(reference.target, *kusari.dataset.concat_examples(batch, device))
    assert (updater.iteration, optimizer.epoch) == (reference.t, 1)
    assert_alike(comm, optimizer.target, reference.target, 1e-8)


def check_epochs_of_uneven_shards_end_together(comm):
    total = 4 * comm.size + 1
    data = list(zip(*examples(total), strict=True))
    shard = distributed.scatter_dataset(data, comm, force_equal_length=False)
    optimizer, _ = pair(comm, "@numpy")
    updater = StandardUpdater(SerialIterator(shard, 2), optimizer)
    alone = SerialIterator(data, 2 * comm.size)
    for _ in range(7):
        updater.update(), alone.next()
        for name in ("epoch", "epoch_detail", "previous_epoch_detail", "is_new_epoch"):
            assert getattr(updater, name) == getattr(alone, name)
    saved, again = serializers.npz.serialize(updater), pair(comm, "@numpy")[0]
    resumed = StandardUpdater(SerialIterator(shard, 2), again)
    serializers.NpzDeserializer(saved).load(resumed)
    assert resumed.epoch_detail == alone.epoch_detail


def backward_then_update(optimizer, loss):
    optimizer.target.cleargrads()
    loss.backward()
    optimizer.update()


def check_a_loop_of_ones_own_with_given_sizes(comm, device):
    def model(seed):
        numpy.random.seed(seed)
        return kusari.Sequential(L.Linear(4), F.tanh, L.Linear(1)).to_device(device)

    x = numpy.random.default_rng(0).normal(size=(comm.size**2, 3)).astype("f")
    own = x[comm.rank**2 : (comm.rank + 1) ** 2]
    optimizer = distributed.create_multi_node_optimizer(optimizers.SGD(), comm)
    optimizer.setup(model(comm.rank)).batch_size = len(own)
    optimizer.lr = 0.5
    optimizer.add_hook(kusari.optimizer_hooks.GradientClipping(0.1))
    assert isinstance(optimizer, kusari.Optimizer) and optimizer.actual_optimizer.lr == 0.5
    assert pickle.loads(pickle.dumps(optimizer.target[0].W.initializer)).scale == 1
    backward_then_update(optimizer, F.mean(optimizer.target(device.send(own))))
    reference = optimizers.SGD(0.5).setup(model(0))
    reference.add_hook(kusari.optimizer_hooks.GradientClipping(0.1))
    backward_then_update(reference, F.mean(reference.target(device.send(x))))
    assert_alike(comm, optimizer.target, reference.target, 1e-6)


def check_a_gradient_from_weights_that_rank_0_replaced_is_dropped(comm):
    link = L.Linear(1, 1, nobias=True, initialW=1)
    optimizer = distributed.create_multi_node_optimizer(optimizers.SGD(0.25), comm).setup(link)
    if comm.rank == 0:
        link.W.array[...] = 8
    backward_then_update(optimizer, F.sum(link.W**2))
    assert link.W.item() == 4


def check_layers_that_only_one_rank_calls(comm, device):
    model = kusari.ChainList(L.Linear(2, 1), L.Linear(None, 1), L.Linear(2, 1)).to_device(device)
    optimizer = distributed.create_multi_node_optimizer(optimizers.SGD(1), comm).setup(model)
    x, lazy = device.send(numpy.ones((1, 2), "f")), comm.rank == 1
    optimizer.update(lambda x: F.sum(model[lazy](x)), x)
    assert_close(model[1].W.grad, numpy.full((1, 2), 1 / comm.size))
    assert_close(model[0].W.grad, numpy.full((1, 2), 1 - 1 / comm.size))
    assert_alike(comm, model, model)
    model.cleargrads()
    comm.multi_node_mean_grad(model)
    assert model[2].W.grad is None
    comm.multi_node_mean_grad(model, zero_fill=True)
    assert_close(model[2].W.grad, numpy.zeros((1, 2)))


def check_unlike_models_are_refused(comm):
    with pytest.raises(ValueError, match=r"/W is float32 \(1, 1\) on rank 0, but .* on rank 1"):
        comm.bcast_data(L.Linear(comm.rank + 1, 1))
    with pytest.raises(ValueError, match="differ in /b"):
        comm.bcast_data(L.Linear(1, 1, nobias=comm.rank == 1))


def check_float16_and_loss_scaling(comm, device):
    model = kusari.Link(half=((2,), numpy.float16), single=((2,), numpy.float32))
    for param in model.params():
        param.array[...] = 0
    model.to_device(device)
    optimizer = distributed.create_multi_node_optimizer(optimizers.SGD(1), comm).setup(model)

    def loss(slope):
        if slope is None:  # no gradient for `half` on this rank, and so no loss scale on it
            return F.sum(model.single)
        return F.sum(F.cast(model.half, "f") * slope + model.single)

    optimizer.update(loss, 60000.0)  # the sum would overflow, and the mean does not
    assert_close(model.half, [-60000.0] * 2)
    model.half.array = device.send(numpy.zeros(2, "e"))
    optimizer.set_loss_scale(1024)
    optimizer.update(loss, float(comm.size) if comm.rank == 0 else None)
    assert_close(model.half, [-1.0] * 2)
    assert_close(model.single, [-2.0] * 2)

    optimizer.loss_scaling()
    optimizer.update(loss, 0.0)
    with pytest.warns(UserWarning, match="skipped"), numpy.errstate(over="ignore"):
        optimizer.update(loss, 60000.0 if comm.rank == 1 else 0.0)
    assert_close(model.single, [-3.0] * 2)
    assert comm.allgather_obj(optimizer._loss_scale) == [1.0] * comm.size


def check_double_buffering_is_one_step_late_and_resumes(comm, device):
    def make():
        link = L.Linear(1, 1, nobias=True, initialW=0).to_device(device)
        actual = optimizers.SGD(1)
        optimizer = distributed.create_multi_node_optimizer(actual, comm, double_buffering=True)
        optimizer.setup(link).set_loss_scale(4)
        return optimizer

    def step(optimizer, slope):
        own = slope * comm.size * (comm.rank == 1)
        optimizer.update(lambda: F.sum(optimizer.target.W) * own)
        return optimizer.target.W.item()

    optimizer, resumed, file = make(), make(), io.BytesIO()
    assert [step(optimizer, slope) for slope in (1, 10)] == [0, -1]
    serializers.save_npz(file, optimizer)
    file.seek(0)
    serializers.load_npz(file, resumed)
    assert (step(optimizer, 100), step(resumed, 100), resumed.t) == (-11, -10, 2)
    optimizer.wait(), resumed.wait()


def check_batch_normalization_to_the_second_order(comm, device):
    rng = numpy.random.default_rng(0)
    x, weights = rng.normal(1e4, 1, (2, comm.size**2 + 1, 2, 3, 2))
    start = comm.rank**2 + (comm.rank > 0)
    own = slice(start, (comm.rank + 1) ** 2 + 1)

    def run(link, x, weights):
        x = kusari.Variable(device.send(x))
        y = link.to_device(device)(x, finetune=True)
        loss = F.sum(F.sin(y) * device.send(weights - 1e4))
        (gx,) = kusari.grad([loss], [x], enable_double_backprop=True)
        return y, gx, *kusari.grad([F.sum(gx * gx)], [x])

    link = MultiNodeBatchNormalization((2, 3), comm, dtype="d", use_beta=False)
    reference = L.BatchNormalization((2, 3), dtype="d", use_beta=False)
    for got, expected in zip(
        run(link, x[own], weights[own]), run(reference, x, weights), strict=True
    ):
        assert_close(got, to_host(expected.array)[own], 1e-8)
    assert_alike(comm, link, reference)
    with kusari.using_config("train", False):  # no rank waits for another
        if comm.rank == 0:
            assert_close(
                copy.deepcopy(link)(device.send(x)), to_host(reference(device.send(x)).array), 1e-8
            )
