"""Gradients that cross ranks, against the same graph in one process."""

import numpy
import pytest
from support import assert_close

import kusari
import kusari.functions as F
import kusari.links as L
from kusari import distributed
from kusari.backend import to_host
from kusari.distributed import functions as D


def check_collective_gradients(comm, device):
    ranks, rank, root = range(comm.size), comm.rank, comm.size - 1
    cases = [  # on this rank, from its own inputs; and on the rank r, from everybody's
        (lambda xs: D.allgather(comm, xs[0]), lambda r, all: [xs[0] for xs in all]),
        (lambda xs: D.alltoall(comm, xs)[1:], lambda r, all: [xs[r] for xs in all[1:]]),
        (lambda xs: [D.bcast(comm, xs[0], root)], lambda r, all: [all[root][0]]),
        (lambda xs: [D.scatter(comm, xs, root)], lambda r, all: [all[root][r]]),
        (
            lambda xs: (
                D.gather(comm, xs[0], root) if rank == root else [D.gather(comm, xs[0], root)]
            ),
            lambda r, all: [xs[0] for xs in all] if r == root else [],
        ),
    ]

    def inputs(r):
        arrays = [numpy.linspace(r, 2 * to + 1, r + to + 1) for to in ranks]
        return [kusari.Variable(x) for x in device.send(arrays)]

    def loss(r, ys):
        return sum(F.sum(F.sin(y * (r + 1))) for y in ys)

    for spread, together in cases:
        own, everyones = inputs(rank), [inputs(r) for r in ranks]
        loss(rank, spread(own)).backward()
        sum(loss(r, together(r, everyones)) for r in ranks).backward()
        for got, expected in zip(own, everyones[rank], strict=True):
            if expected.grad is not None:
                assert_close(got.grad, to_host(expected.grad))
            else:
                assert got.grad is None or not to_host(got.grad).any()


def check_a_ring_with_a_branch(comm, device):
    """Its messages are too large to be buffered, so a wrong order in backprop would hang."""

    def part(seed):
        numpy.random.seed(seed)
        return kusari.Sequential(L.Linear(8, 8), F.tanh).to_device(device)

    class Join(kusari.Link):
        def forward(self, a, b):
            return a * b

    x = device.send(numpy.random.default_rng(0).normal(size=(4096, 8)).astype("f"))
    parts, own = [part(rank) for rank in range(comm.size)], part(comm.rank)
    model, after = distributed.MultiNodeChainList(comm), (comm.rank + 1) % comm.size
    if comm.rank == 0:
        model.add_link(own, rank_out=[0, 1])
        model.add_link(Join(), rank_in=[comm.size - 1, 0])
    else:
        model.add_link(own, rank_in=comm.rank - 1, rank_out=after)
    for each in (model, *parts):
        each.cleargrads()
    (F.mean(model(x)) if comm.rank == 0 else model()).backward()
    first = parts[0](x)
    F.mean(kusari.Sequential(*parts[1:])(first) * first).backward()
    assert_close(own[0].W.grad, to_host(parts[comm.rank][0].W.grad), 1e-6)


def check_tuples_labels_and_delegates(comm, device):
    x = kusari.Variable(device.send(numpy.float32([1, 2])))
    if comm.rank == 0:
        sent = D.send([x * 2, x * 3, device.send(numpy.int32([5, 7]))], comm, 1, tag=4)
        F.sum(D.recv(comm, 1, sent)).backward()
        assert_close(x.grad, [10.0, 14.0])
        (kept,) = D.pseudo_connect(D.send(x.array, comm, 1), x)
        with pytest.raises(RuntimeError, match="no double backprop"):
            F.sum(kept).backward(enable_double_backprop=True)
    elif comm.rank == 1:
        used, _, labels = D.recv(comm, 0, tag=4)
        D.send(used * F.cast(labels, "f"), comm, 0).backward()
        assert_close(D.recv(comm, 0, force_tuple=True)[0], [1.0, 2.0])


def check_recurrent_states_pass_between_ranks(comm):
    def rnn(seed):
        numpy.random.seed(seed)
        link = L.NStepLSTM(1, 2, 3, 0)
        link.cleargrads()
        return link

    xs, encoder, decoder = [numpy.ones((3, 2), "f")], rnn(0), rnn(1)
    F.sum(decoder(*encoder(None, None, xs)[:2], xs)[2][0]).backward()
    if comm.rank < 2:
        own, route = rnn(comm.rank), [(None, 1), (0, None)][comm.rank]
        _, _, ys, delegate = distributed.links.create_multi_node_n_step_rnn(own, comm, *route)(xs)
        (F.sum(ys[0]) if comm.rank else delegate).backward()
        assert_close(own[0].w0.grad, [encoder, decoder][comm.rank][0].w0.grad)
