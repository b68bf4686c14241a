"""A replayed step must communicate as the eager one does."""

import numpy
import pytest
from data_parallel import assert_alike, backward_then_update, examples, pair
from support import assert_close

import kusari
import kusari.functions as F
from kusari.compiling.errors import EagerWarning
from kusari.distributed import functions as D
from kusari.iterators import SerialIterator
from kusari.training import StandardUpdater


def check_a_compiled_updater(comm):
    """Rank 1 runs out first, and the others then replay on while it has no weight."""
    shard = list(zip(*examples(7 if comm.rank == 1 else 12, comm.rank), strict=True))
    models = []
    for compile in (True, False):
        optimizer, _ = pair(comm, "@numpy")
        batches = SerialIterator(shard, 2, repeat=False, shuffle=False)
        updater = StandardUpdater(batches, optimizer, compile=compile)
        while not updater.epoch:
            updater.update()
        assert not compile or updater.compiled.replays >= 2
        models.append(optimizer.target)
    assert_alike(comm, *models)


def check_compiled_steps(comm):
    def own_backward(optimizer, x, t):
        backward_then_update(optimizer, optimizer.target(x, t))

    def with_lossfun(optimizer, x, t):
        optimizer.update(optimizer.target, x, t)

    def train(step):
        optimizer, _ = pair(comm, "@numpy")
        for seed in range(5):
            step(optimizer, *examples(3, 10 * seed + comm.rank))
        assert optimizer.t == 5
        return optimizer.target

    expected, replayed = train(own_backward), kusari.compile(own_backward)
    assert_alike(comm, train(replayed), expected)
    assert replayed.replays >= 2
    with pytest.warns(EagerWarning, match="waits for other ranks"):
        assert_alike(comm, train(kusari.compile(with_lossfun)), expected)


def check_compiled_messages(comm):
    link = kusari.links.Linear(1, 1, nobias=True, initialW=comm.rank + 1)

    @kusari.compile
    def step(x):
        link.cleargrads()
        y = D.bcast(comm, link(x), 1)
        if comm.rank == 0:
            y = D.send(link(y), comm, 1)
        elif comm.rank == 1:
            y = D.recv(comm, 0, y) ** 2
        else:
            y = y * 0
        F.sum(y).backward()

    for x in (1.0, 2.0, 3.0, 4.0):  # the loss is (w0 * w1 * x) ** 2
        step(numpy.float32([[x]]))
        if comm.rank < 2:
            assert_close(link.W.grad, [[(8, 4)[comm.rank] * x**2]])
    assert step.replays >= 2
