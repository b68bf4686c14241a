"""An optimizer with sharded state gives the bits of one without."""

import copy
import itertools
import pickle
import signal
import warnings

import numpy
import pytest
from data_parallel import assert_alike, pair, uneven_steps
from overlapping import Stack, assert_same
from training_parts import common_folder

import kusari
from kusari import distributed, optimizer_hooks, optimizers
from kusari.iterators import SerialIterator
from kusari.serializers.npz import NpzDeserializer, serialize
from kusari.training import StandardUpdater, Trainer, extensions, triggers


def make(comm, shard_state, dtype="float32"):
    numpy.random.seed(0)
    with kusari.using_config("dtype", dtype):
        model = Stack()
    adam = optimizers.Adam(0.1)
    optimizer = distributed.create_multi_node_optimizer(adam, comm, shard_state=shard_state)
    optimizer.setup(model).add_hook(optimizer_hooks.GradientClipping(0.05))
    return optimizer


def advance(optimizer, steps):
    model = optimizer.target
    for _ in range(steps):
        rng = numpy.random.default_rng([optimizer.communicator.rank, optimizer.t])
        optimizer.update(model, rng.normal(size=(3, 7)).astype(model[0].W.dtype))
    return optimizer


def held(optimizer):
    return [p.size for p in optimizer.target.params() if p.update_rule.state is not None]


def check_shards_with_lazy_and_tied_weights(comm, device):
    optimizer, alone = pair(comm, device, shard_state=True)
    reference = uneven_steps(comm, device, optimizer, alone)
    assert_alike(comm, optimizer.target, reference.target)


def check_shards_with_hooks_master_copies_and_frozen_layers(comm):
    def run(shard_state):
        optimizer, seen = make(comm, shard_state, "float16"), []
        model = optimizer.target
        optimizer.use_fp32_update()
        optimizer.loss_scaling()
        optimizer.add_hook(optimizer_hooks.GradientNoise(1e-4))
        optimizer.add_hook(lambda _: seen.append(serialize(model)["2/W"].copy()), "seen", "post")
        model[1].W.update_rule.hyperparam.alpha = 0.01
        model[0].disable_update()
        advance(optimizer, 2)
        model[0].enable_update()
        model[3].disable_update()
        advance(optimizer, 2)
        sizes = held(optimizer)
        optimizer.gather_state(1)
        state = serialize(optimizer) if comm.rank == 1 else None
        return sizes, (serialize(model), state, seen)

    (everything, expected), (own, got) = run(False), run(True)
    numpy.testing.assert_equal(got, expected)
    assert sum(comm.allreduce_obj(own)) == sum(everything)
    assert sum(own) <= sum(everything) / comm.size + max(everything)


def check_shards_of_a_layer_that_leaves_and_returns(comm):
    def run(shard_state):
        optimizer = advance(make(comm, shard_state), 1)
        model, away = optimizer.target, [optimizer.target.pop(1), optimizer.target.pop(1)]
        optimizer.update(lambda x: model(x, (0, 1)), numpy.ones((1, 7), "f"))
        model.extend(away[::-1])
        return advance(optimizer, 2).target

    assert_same(comm, run(True), run(False))


def check_shards_in_a_compiled_step(comm):
    def run(shard_state):
        @kusari.compile
        def step(x):
            optimizer.target.cleargrads()
            optimizer.target(x).backward()
            optimizer.update()

        optimizer = make(comm, shard_state)
        for value in range(5):
            step(numpy.full((2, 7), value - comm.rank, "f"))
        assert step.replays >= 2
        return optimizer.target

    assert_same(comm, run(True), run(False))


def check_shards_are_not_saved_as_the_whole(comm):
    optimizer = advance(make(comm, True), 1)
    optimizer.gather_state()
    advance(optimizer, 1)
    for each in (optimizer, optimizer.actual_optimizer):
        with pytest.raises(RuntimeError, match="gather_state"):
            serialize(each)

    class Own(optimizers.SGD):
        def update(self):
            pass

    with pytest.raises(TypeError, match="update of its own"):
        distributed.create_multi_node_optimizer(Own(), comm, shard_state=True)


def check_a_copy_does_not_step_without_its_state(comm):
    def stepped(param):
        param.update()
        return param.array

    sharded, plain = advance(make(comm, True), 2), advance(make(comm, False), 2)
    for clone in (copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))):
        with pytest.raises(TypeError, match="gather_state"):
            clone(sharded.actual_optimizer)
        absent = [p for p in clone(sharded.target).params() if p.update_rule.state is None]
        assert absent
        for param in absent:
            with pytest.raises(RuntimeError, match="another rank"):
                param.update()
    sharded.gather_state()
    if comm.rank == 0:
        copies = (copy.deepcopy(each.target).params() for each in (sharded, plain))
        for got, expected in zip(*copies, strict=True):
            numpy.testing.assert_allclose(stepped(got), stepped(expected), atol=1e-6)


def trainer_of(comm, shard_state, folder, stop):
    rows = numpy.random.default_rng(0).normal(size=(25, 7)).astype("f")
    optimizer, shard = make(comm, shard_state), distributed.scatter_dataset(rows, comm)
    updater = StandardUpdater(SerialIterator(shard, 3), optimizer)
    return Trainer(updater, (stop, "iteration"), folder)


def check_shards_resume_on_another_number_of_ranks(comm):
    """From all ranks to one fewer, and back."""
    fewer = comm.split(comm.rank == comm.size - 1, comm.rank)

    def run(shard_state, folder):
        for ranks, stop in ((comm, 7), (fewer, 10), (comm, 13)):
            if ranks is comm or comm.rank < comm.size - 1:
                trainer = trainer_of(ranks, shard_state, folder, stop)
                plain = extensions.snapshot(autoload=True)
                saving = distributed.extensions.multi_node_snapshot(ranks, plain, [])
                trainer.extend(saving, trigger=(stop, "iteration"))
                trainer.run()
            comm.barrier()
        optimizer = trainer.updater.get_optimizer("main")
        assert optimizer.t == 13 and trainer.updater.epoch == optimizer.epoch > 0
        return optimizer.target

    with common_folder(comm) as folder:
        assert_same(comm, run(True, folder / "sharded"), run(False, folder / "plain"))
        files = [dict(numpy.load(each)) for each in sorted(folder.glob("*/snapshot_iter_13.0"))]
        plain, sharded = ({k: v for k, v in f.items() if k.startswith("updater")} for f in files)
        numpy.testing.assert_equal(sharded, plain)
        comm.barrier()
    fewer.finalize()


def check_shards_in_checkpoints(comm):
    expected = advance(make(comm, False), 4).target
    for was_sharded in (True, False):
        with common_folder(comm) as folder, warnings.catch_warnings(action="error"):
            saved, resumed = advance(make(comm, was_sharded), 2), make(comm, True)
            distributed.create_multi_node_checkpointer("a", comm, path=folder).save(saved, 2)
            moments = [key for key in numpy.load(folder / f"a.{comm.rank}.2") if key[-2:] == "/m"]
            assert len(moments) == len(held(saved))
            distributed.create_multi_node_checkpointer("a", comm, path=folder).maybe_load(resumed)
            resumed.target.copyparams(saved.target)
            assert_same(comm, advance(resumed, 2).target, expected)


def check_shards_of_views_and_of_state_that_a_step_adds(comm):
    class Rule(kusari.UpdateRule):
        def update_core(self, param):
            self.state["sum"] = self.state.get("sum", 0) + param.grad
            param.array -= 0.1 * self.state["sum"]

    class Method(kusari.GradientMethod):
        def create_update_rule(self):
            return Rule()

    def run(shard_state):
        numpy.random.seed(0)
        optimizer = distributed.create_multi_node_optimizer(Method(), comm, shard_state=shard_state)
        model = optimizer.setup(Stack()).target
        model[1].W.array = model[0].W.array.T
        advance(optimizer, 3).gather_state()
        return serialize(model) | (serialize(optimizer) if comm.rank == 0 else {})

    got, expected = run(True), run(False)
    assert got.keys() == expected.keys()
    for key, value in expected.items():
        numpy.testing.assert_allclose(got[key], value, atol=1e-6)


def check_shards_of_views_that_come_late(comm, device):
    def run(shard_state, before):
        numpy.random.seed(0)
        model, x = Stack().to_device(device), device.send(numpy.ones((2, 7), "f"))
        optimizer = distributed.create_multi_node_optimizer(
            optimizers.Adam(0.1), comm, shard_state=shard_state
        ).setup(model)
        for step in range(4):
            if step == before:
                model[1].W.array = model[0].W.array.T
            optimizer.update(model, x)
        return model

    for before in (0, 2):
        assert_alike(comm, run(True, before), run(False, before), 1e-5)


def check_a_partial_load_keeps_the_other_shares(comm):
    def run(shard_state):
        optimizer = make(comm, shard_state)
        optimizer.target[1].disable_update()
        advance(optimizer, 2).gather_state()
        saved = comm.bcast_obj(serialize(optimizer) if comm.rank == 0 else None)
        optimizer.target[1].enable_update()
        advance(optimizer, 2)
        NpzDeserializer(saved, ignore_names=lambda key: key[:2] in ("1/", "2/")).load(optimizer)
        optimizer.gather_state()
        state = serialize(optimizer) if comm.rank == 0 else None
        return state, serialize(advance(optimizer, 2).target)

    numpy.testing.assert_equal(run(True), run(False))


def check_noise_in_a_step_leaves_the_replicas_equal(comm):
    def jitter(rule, param):
        param.array += numpy.random.normal(0, 0.01, param.shape).astype("f")

    for shard_state, where in itertools.product((False, True), ("optimizer", "rule", "post")):
        optimizer = make(comm, shard_state)
        numpy.random.seed(comm.rank)
        if where == "optimizer":
            optimizer.add_hook(optimizer_hooks.GradientNoise(0.1))
        optimizer.target[0].W.update_rule.add_hook(jitter if where != "optimizer" else lambda *_: 0)
        if where == "post":
            optimizer.add_hook(lambda o: jitter(None, o.target[2].W), "jitter", "post")
        weights = comm.allgather_obj(serialize(advance(optimizer, 3).target))
        numpy.testing.assert_equal(weights, [weights[0]] * comm.size)
        assert len(set(comm.allgather_obj(numpy.random.rand()))) == comm.size


def check_owners_that_are_seeded_alike_draw_other_noise(comm):
    model = kusari.ChainList(*(kusari.links.Linear(3, 3, True, 0) for _ in range(4)))
    optimizer = distributed.create_multi_node_optimizer(optimizers.SGD(), comm, shard_state=True)
    optimizer.setup(model)
    numpy.random.seed(0)
    seen = set()
    for param in model.params():
        param.update_rule.add_hook(optimizer_hooks.GradientNoise(1.0))
    for _ in range(2):
        model.cleargrads()
        optimizer.update()
        for param in model.params():
            seen.add(tuple((param.array / abs(param.array).max()).round(3).flat))
            param.array[...] = 0
    assert len(seen) == 8


def check_spectral_normalization_starts_alike(comm):
    for size, when in itertools.product((7, None), range(3)):
        layer, x = kusari.links.Linear(size, 3), numpy.ones((2, 7), "f")
        optimizer = distributed.create_multi_node_optimizer(optimizers.SGD(), comm)
        for step in range(3):
            if step == when:
                layer.add_hook(kusari.link_hooks.SpectralNormalization())
            optimizer.update(lambda x, f=layer: f(x).sum(), x) if step else optimizer.setup(layer)
        states = comm.allgather_obj(serialize(pickle.loads(pickle.dumps(layer))))
        numpy.testing.assert_equal(states, [states[0]] * comm.size)


def check_delayed_gradients_follow_their_layers(comm):
    def run(inserts):
        numpy.random.seed(0)
        optimizer = distributed.create_multi_node_optimizer(optimizers.SGD(), comm, True)
        layers, new = list(model := Stack()), kusari.links.Linear(7, 7, initialW=1)
        advance(optimizer.setup(model), 1)
        if inserts:
            model.insert(0, new)
        advance(optimizer, 1)
        assert (new.W.array == 1).all()
        return [layer.W.array for layer in layers]

    numpy.testing.assert_equal(run(True), run(False))


def check_one_process_and_all_resume_each_other(comm):
    def prepared(together, shuffle):
        optimizer = make(comm, False)
        rows = numpy.ones((60 // (comm.size if together else 1), 7), "f")
        batches = SerialIterator(rows, 2, shuffle=shuffle)
        return StandardUpdater(batches, optimizer if together else optimizer.actual_optimizer)

    for together, shuffle in itertools.product((False, True), repeat=2):
        saved, resumed = prepared(together, shuffle), prepared(not together, shuffle)
        for _ in range(6):
            saved.update()
        NpzDeserializer(serialize(saved)).load(resumed)
        assert resumed.epoch_detail == pytest.approx(saved.epoch_detail)


def check_a_share_does_not_load_as_the_whole(comm):
    with common_folder(comm) as folder:
        saved, plain = advance(make(comm, True), 2), make(comm, False)
        distributed.create_multi_node_checkpointer("a", comm, path=folder).save(saved, 2)
        plain.target.disable_update()
        with pytest.raises(ValueError, match="shard_state=True"):
            distributed.create_multi_node_checkpointer("a", comm, path=folder).maybe_load(plain)
        comm.barrier()


def check_a_signal_to_one_rank_saves_all_shares(comm):
    def interrupt(trainer):
        if (comm.rank, trainer.updater.iteration) == (1, 3):
            signal.raise_signal(signal.SIGTERM)

    def prepared(**options):
        trainer, plain = trainer_of(comm, True, folder, 9), extensions.snapshot(**options)
        saving = distributed.extensions.multi_node_snapshot(comm, plain, [])
        trainer.extend(saving, trigger=(9, "iteration"))
        trainer.extend(interrupt)
        return trainer

    with common_folder(comm) as folder:
        with pytest.raises(ValueError, match="snapshot_on_error"):
            prepared(snapshot_on_error=True).run()
        with pytest.raises(SystemExit, match="143"):
            prepared().run()
        comm.barrier()
        assert sum(key.endswith("/m") for key in numpy.load(folder / "snapshot_iter_3.0")) == 8
        comm.barrier()


def check_other_shards_go_on_at_the_same_fraction(comm):
    """By autoload and by hand, from and to unequal shards; a trigger passes its point once."""
    fewer = comm.split(comm.rank == comm.size - 1, comm.rank)

    def prepared(ranks, equal, folder, stop, autoload):
        rows = numpy.ones((49, 7), "f")
        shard = distributed.scatter_dataset(rows, ranks, shuffle=True, force_equal_length=equal)
        iterators = {name: SerialIterator(shard, 2) for name in ("main", "extra")}
        trainer = Trainer(StandardUpdater(iterators, make(ranks, False)), (stop, "epoch"), folder)
        at = triggers.ManualScheduleTrigger([1.3, 1.9], "epoch")
        trainer.extend(extensions.ExponentialShift("alpha", 0.1), trigger=at)
        plain = extensions.snapshot(filename="last", autoload=autoload)
        saving = distributed.extensions.multi_node_snapshot(ranks, plain, [])
        trainer.extend(saving, trigger=triggers.ManualScheduleTrigger(1.6, "epoch"))
        trainer.extend(lambda t: details.append(t.updater.previous_epoch_detail))
        return trainer

    details = []
    for ranks, was_equal, equal, autoload in (
        (fewer, True, True, True),
        (fewer, False, True, False),
        (fewer, True, False, False),
        (comm, False, False, True),
    ):
        with common_folder(comm) as folder, warnings.catch_warnings(action="error"):
            (first := prepared(comm, was_equal, folder, 1.6, False)).run()
            comm.barrier()
            if ranks is comm or comm.rank < comm.size - 1:
                trainer = prepared(ranks, equal, folder, 2, autoload)
                details.clear()
                if not autoload:
                    kusari.serializers.load_npz(folder / "last.0", trainer)
                trainer.run()
                assert -1e-9 < details[0] - first.updater.epoch_detail < 0.1
                assert ranks.allgather_obj(details) == [details] * ranks.size
                assert trainer.updater.get_optimizer("main").alpha == pytest.approx(0.001)
            comm.barrier()
    fewer.finalize()
