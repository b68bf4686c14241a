"""Shards, iterators, evaluators, triggers and checkpoints."""

import contextlib
import os
import tempfile
from pathlib import Path

import numpy
import pytest
from support import assert_close

import kusari
import kusari.functions as F
import kusari.links as L
from kusari import distributed, serializers
from kusari.distributed import extensions, iterators
from kusari.iterators import SerialIterator
from kusari.testing.training import get_trainer_with_mock_updater
from kusari.training import StandardUpdater, Trainer
from kusari.training.extensions import Evaluator, snapshot


def check_scatter(comm):
    for total in (0, 1, 4 * comm.size, 4 * comm.size + 1):
        data = list(range(total)) if comm.rank == 1 else None
        exact = distributed.scatter_dataset(data, comm, 1, True, 3, force_equal_length=False)
        expected = numpy.random.RandomState(3).permutation(total).tolist()
        assert comm.allreduce_obj(exact[:]) == expected
        equal = distributed.scatter_dataset(data, comm.mpi_comm, 1)
        assert len(equal) == -(-total // comm.size)
        assert set(comm.allreduce_obj(equal[:])) == set(range(total))
        assert equal[:] == list(range(*distributed.scatter_index(total, comm)))
    assert distributed.datasets.create_empty_dataset("abc")[:] == [()] * 3


def check_iterators(comm):
    def make(repeat=True):
        data = [("text", comm.rank, n) for n in range(7)]
        return iterators.create_multi_node_iterator(SerialIterator(data, 3, repeat), comm, 1)

    def progress(iterator):
        return iterator.next(), iterator.epoch_detail, iterator.is_new_epoch

    shared, resumed, once = make(), make(), make(False)
    seen = [progress(shared) for _ in range(4)]
    assert seen == comm.bcast_obj(seen) and seen[2][1:] == (1 + 2 / 7, True)
    assert {rank for batch, *_ in seen for _, rank, _ in batch} == {1}
    serializers.NpzDeserializer(serializers.npz.serialize(shared)).load(resumed)
    assert resumed.epoch == 1 and progress(resumed) == progress(shared)
    for _ in range(2):
        assert [len(batch) for batch in once] == [3, 3, 1]
        once.reset()

    synchronized = iterators.create_synchronized_iterator(SerialIterator(range(9), 9), comm)
    orders = [synchronized.next(), synchronized.next(), synchronized.reset(), synchronized.next()]
    assert orders == comm.bcast_obj(orders) and orders[0] != orders[1]


class Reporting(kusari.Link):
    def forward(self, x):
        values = {"mean": F.mean(x), "weighted": (F.max(x), F.sum(x))}
        kusari.report(values | ({"rare": F.min(x)} if F.min(x).item() == 3 else {}), self)


def check_evaluator(comm, device):
    """Rank 0 has nothing to evaluate."""
    batches = [numpy.arange(3.0 * rank, 5 * rank) for rank in range(comm.size)]
    iterator = SerialIterator(batches[comm.rank], 99, repeat=False)
    evaluator = Evaluator(iterator, Reporting(), device=device)
    result = distributed.create_multi_node_evaluator(evaluator, comm)()
    weighted = numpy.average([b.max() for b in batches[1:]], weights=[b.sum() for b in batches[1:]])
    expected = {"mean": numpy.concatenate(batches).mean(), "weighted": weighted, "rare": 3}
    assert result == pytest.approx({f"main/{key}": value for key, value in expected.items()})


def check_generic_evaluator(comm):
    iterator = SerialIterator(range(comm.rank, comm.size + 1, comm.size), 1, False, False)
    results = extensions.GenericMultiNodeEvaluator(comm, iterator, lambda x: x.item())()
    assert results == (list(range(comm.size + 1)) if comm.rank == 0 else None)


def check_persistent_values_are_averaged(comm, device):
    link = L.BatchNormalization(2, initial_avg_mean=comm.rank).to_device(device)
    link.N = comm.rank
    extensions.AllreducePersistent(link, comm)()
    assert_close(link.avg_mean, [(comm.size - 1) / 2] * 2)
    assert comm.rank == link.N


def check_observations_and_early_stopping(comm):
    trainer, means, stops = get_trainer_with_mock_updater(), [], []
    aggregator = extensions.ObservationAggregator(
        comm, "loss", "all", comm_trigger=(2, "iteration")
    )
    trigger = extensions.MultiNodeEarlyStoppingTrigger(
        comm, check_trigger=(1, "iteration"), monitor="loss", patience=2
    )
    for step, mean in enumerate([3, 2, 4, 5]):  # rank 0 alone would never stop
        trainer.updater.update()
        own = {0: -step, 1: mean * comm.size + step}.get(comm.rank, 0)
        trainer.observation = {"loss": kusari.Variable(numpy.array(float(own)))}
        aggregator(trainer)
        means.append(trainer.observation.get("all"))
        stops.append(trigger(trainer))
    assert (means, stops) == ([None, 2.5, None, 4.5], [False, False, False, True])


@contextlib.contextmanager
def common_folder(comm):
    with tempfile.TemporaryDirectory() as own:
        yield Path(comm.bcast_obj(own))
        comm.barrier()


def holding(value):
    return L.Linear(1, 1, initialW=value)


def check_checkpoints_fall_back_together(comm):
    with common_folder(comm) as folder:

        def make(group=comm):
            return distributed.create_multi_node_checkpointer("a[{0}].1", group, 3, 2, folder)

        def own():
            return sorted(p.suffix for p in folder.iterdir() if p.stem == f"a[{{0}}].1.{comm.rank}")

        writer, link = make(), holding(0)
        for iteration in (6, 7, 8, 9, 10):
            writer.save(holding(iteration + comm.rank / 8), iteration)
        assert own() == [".10", ".7", ".8", ".9"]
        if comm.rank == 0:
            (folder / "a[{0}].1.0.10").unlink()
        if comm.rank == 1:
            os.truncate(folder / "a[{0}].1.1.9", 100)
        with pytest.warns(match="damaged") if comm.rank == 1 else contextlib.nullcontext():
            make().maybe_load(link)
        assert (link.W.item(), own()) == (8 + comm.rank / 8, [".7", ".8"])
        with pytest.raises(ValueError, match=f"of {comm.size} ranks, and this job has 1"):
            make(comm.split(comm.rank, 0)).maybe_load(link)
        comm.barrier()
        if comm.rank == 1:
            writer._files()[7].remove(), writer._files()[8].remove()
        with pytest.raises(FileNotFoundError, match="rank 1 has no checkpoint"):
            make().maybe_load(link)
        assert len(own()) == (0 if comm.rank == 1 else 2)
        writer.finalize()
        assert own() == []

        if comm.rank == 0:  # the first checkpoint, which no other rank completed
            make().save(holding(1), 1)
        make().maybe_load(link := holding(0))
        assert (link.W.item(), own()) == (0, [])


def check_snapshots_of_replica_sets(comm):
    with common_folder(comm) as folder:
        trainer = get_trainer_with_mock_updater()
        trainer.out = folder

        def make(link):
            plain = snapshot(
                filename="s{.updater.iteration}", target=link, autoload=True, n_retains=1
            )
            extension = extensions.multi_node_snapshot(comm, plain, [0])
            extension.initialize(trainer)
            return extension

        extension = make(link := holding(0))
        for _ in range(3):
            trainer.updater.update()
            link.W.array += 1 + comm.rank
            extension(trainer)
        comm.barrier()
        assert sorted(os.listdir(folder)) == ["s2.0", "s2.1", "s3.0", "s3.1"]
        comm.barrier()
        if comm.rank == 1:
            (folder / "s3.1").unlink()
        make(link := holding(0))
        assert link.W.item() == (4 if comm.rank else 2)


def check_replicas_keep_their_own_generators(comm):
    def run(iterations):
        own, shared = numpy.random.default_rng(comm.rank), numpy.random.default_rng(9)
        optimizer, draws = kusari.optimizers.SGD().setup(link := holding(0)), []
        updater = StandardUpdater(
            SerialIterator([0.0], 1), optimizer, loss_func=lambda _: F.sum(link.W)
        )
        trainer = Trainer(updater, (iterations, "iteration"), folder)
        trainer.extend(lambda _: draws.append((own.random(), shared.random())))
        trainer.extend(extensions.multi_node_snapshot(comm, snapshot(autoload=True), []))
        trainer.run()
        comm.barrier()
        return draws[-1]

    with common_folder(comm) as folder:
        run(1)
        own, shared = zip(*comm.allgather_obj(run(2)), strict=True)
        assert len(set(own)) == comm.size
        assert set(shared) == {numpy.random.default_rng(9).random(2)[1]}
