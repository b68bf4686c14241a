import numpy
import pytest
from support import assert_close, uniform

import kusari
import kusari.functions as F
import kusari.links as L
from kusari import serializers
from kusari.backend import to_host

LINKS = {
    "batch": lambda: L.BatchNormalization(axis=(0, 2)),
    "plain batch": lambda: L.BatchNormalization(4, use_gamma=False, use_beta=False),
    "renormalization": lambda: L.BatchRenormalization(4),
    "decorrelated": lambda: L.DecorrelatedBatchNormalization(4, 4),
    "layer": lambda: L.LayerNormalization(5),
    "rms": L.RMSNormalization,
    "group": lambda: L.GroupNormalization(2),
}
AXES = {"layer": 2, "rms": 2, "group": (1, 2)}


@pytest.mark.parametrize("name", LINKS)
def test_normalizes_from_the_start_and_survives_a_file(backend, name, tmp_path):
    link, x = (
        LINKS[name]().to_device(backend.device),
        backend.get_array(3 * uniform(6, 4, 5).astype("f")),
    )
    squares = (to_host(link(x).array) ** 2).mean(AXES.get(name, (0, 2)))
    assert_close(squares, numpy.ones_like(squares), 1e-4)
    serializers.save_npz(tmp_path / "link.npz", link)
    twin = LINKS[name]().to_device(backend.device)
    serializers.load_npz(tmp_path / "link.npz", twin)
    with kusari.using_config("train", False):
        assert_close(twin(x), to_host(link(x).array))


@pytest.mark.parametrize("name", LINKS)
def test_mixed16(backend, name):
    with kusari.using_config("dtype", kusari.mixed16):
        link = LINKS[name]().to_device(backend.device)
        x = kusari.Variable(backend.get_array(uniform(6, 4, 5).astype("e")))
        y = link(x)
    F.sum(y).backward()
    assert y.dtype == x.grad.dtype == "e"
    assert all(param.grad.dtype == ("e" if name == "layer" else "f") for param in link.params())


@pytest.mark.parametrize("kind", [L.BatchNormalization, L.BatchRenormalization])
def test_training_finetuning_and_inference(backend, kind):
    link = kind(3, dtype="d", initial_gamma=2, initial_beta=lambda a: a.fill(1)).to_device(
        backend.device
    )
    batches = uniform(3, 5, 3)
    link(backend.get_array(batches[0]))
    assert_close(link.avg_mean, 0.1 * batches[0].mean(0))
    assert_close(link.avg_var, 0.9 + 0.1 * batches[0].var(0, ddof=1))
    for count in (3, 2):
        link.start_finetuning()
        for batch in batches[:count]:
            link(backend.get_array(batch), finetune=True)
    mean, var = batches[:2].mean((0, 1)), batches[:2].var(1, ddof=1).mean(0)
    with kusari.using_config("train", False):
        y = link(backend.get_array(batches[2]), finetune=True)
    assert link.N == 2
    assert_close(y, 2 * (batches[2] - mean) / numpy.sqrt(var + 2e-5) + 1)


def test_a_shared_initializer_keeps_its_dtype():
    shared = kusari.initializers.Constant(2)
    assert L.BatchNormalization(3, dtype="d", initial_gamma=shared).gamma.dtype == "d"
    assert shared.dtype is None


def test_decorrelated_loads_statistics_that_all_groups_shared():
    old = {"avg_mean": uniform(2), "avg_projection": uniform(2, 2), "N": 3}
    link = L.DecorrelatedBatchNormalization(6, 3)
    with pytest.warns(UserWarning, match="all groups"):
        serializers.NpzDeserializer(old).load(link)
    assert_close(link.avg_projection, [old["avg_projection"]] * 3)
    assert link.avg_mean.dtype == "f" and link.N == 3


def test_decorrelated_is_unchanged_by_a_failed_load(tmp_path):
    link = L.DecorrelatedBatchNormalization(6, 3)
    numpy.savez(tmp_path / "bad.npz", avg_mean=uniform(3, 2), avg_projection=uniform(5), N=3)
    with pytest.raises(ValueError, match="avg_projection"):
        serializers.load_npz(tmp_path / "bad.npz", link)
    assert_close(link.avg_mean, numpy.zeros((3, 2)))


def test_layer_normalization_infers_its_size_from_two_axes_only():
    link = L.LayerNormalization()
    with pytest.raises(kusari.errors.InvalidType, match="as an argument"):
        link(numpy.ones((2, 3, 4), "f"))
    link(numpy.ones((2, 4), "f"))
    assert link.gamma.shape == link.beta.shape == (4,)


def test_bad_arguments():
    with pytest.raises(RuntimeError, match="size"):
        L.BatchNormalization()
    with pytest.raises(ValueError, match="divide the size 4"):
        L.DecorrelatedBatchNormalization(4, 3)
    link = L.BatchNormalization(3)
    with pytest.raises(kusari.errors.InvalidType):
        link(numpy.ones((2, 4), "f"), finetune=True)
    with pytest.raises(ValueError, match="train"):
        link(numpy.ones((2, 3), "f"), test=True)
    assert link.N == 0
