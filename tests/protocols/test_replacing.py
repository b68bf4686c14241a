import contextlib
import itertools

import numpy
import pytest
from compile_support import compare, state_of

import kusari
import kusari.functions as F
import kusari.links as L

X = numpy.ones((1, 2), "f")


@pytest.mark.parametrize("in_scope", [False, True])
def test_a_child_is_replaced_by_an_adapter_while_it_trains(backend, in_scope):
    model = kusari.Chain(q=(old := L.Linear(2, 2))).to_device(backend.device)
    optimizer, x = kusari.optimizers.Adam().setup(model), backend.device.send(X)
    optimizer.update(lambda: F.sum(model.q(x)))
    with model.init_scope() if in_scope else contextlib.nullcontext():
        model.q = kusari.Sequential(model.q, new := L.Linear(2, 1))
    optimizer.update(lambda: F.sum(model.q(x)))
    assert (model.q.name, old.name, new.device) == ("q", "0", backend.device)
    assert sorted(model.state_dict()) == ["q/0/W", "q/0/b", "q/1/W", "q/1/b"]
    assert (old.W.update_rule.t, new.W.update_rule.t) == (2, 1)


@pytest.mark.parametrize("kind", [kusari.ChainList, kusari.Sequential])
def test_a_new_item_goes_to_the_old_one_s_device_unless_it_was_placed(backend, kind):
    model = kind(L.Linear(2, 2), L.Linear(2, 2)).to_device(backend.device)
    model[0], model[1] = L.Linear(2, 2), L.Linear(2, 2).to_device("@numpy")
    assert [each.W.device for each in model] == [backend.device, kusari.get_device("@numpy")]


def test_a_compiled_step_follows():
    def program(wrap):
        model = L.Classifier(L.Linear(2, 2))
        optimizer = kusari.optimizers.Adam(0.1).setup(model)
        step = wrap(lambda: optimizer.update(model, X, numpy.ones(1, "i")))
        for number in range(8):
            if number == 4:
                model.predictor = L.Linear(2, 2)
            step()
        return state_of(model, optimizer)

    compare(program, replays=4)


def test_a_renumbered_sequential_is_not_loaded_into_other_layers(tmp_path):
    def make(replaces):
        model = kusari.Sequential(*(L.Linear(2, 2) for _ in range(4)))
        if replaces:
            model[1] = L.Linear(2, 2)
        return model

    kusari.serializers.save_npz(tmp_path / "file", model := make(True))
    with pytest.raises(ValueError, match="the same changes"):
        kusari.serializers.load_npz(tmp_path / "file", make(False))
    kusari.serializers.load_npz(tmp_path / "file", twin := make(True))
    numpy.testing.assert_array_equal(twin(X).array, model(X).array)
    (plain := make(False)).copyparams(model)
    numpy.testing.assert_array_equal(plain(X).array, model(X).array)
    kusari.serializers.save_npz(tmp_path / "file", plain)
    with pytest.raises(ValueError, match="the same changes"):
        kusari.serializers.load_npz(tmp_path / "file", twin)
    numpy.savez(tmp_path / "chainers.npz", **dict(sorted(plain.state_dict().items())))
    with pytest.warns(UserWarning, match="load first"):
        kusari.serializers.load_npz(tmp_path / "chainers.npz", twin)


def numbered(values, leading=0):
    layers = [L.Linear(1, 1, nobias=True, initialW=value) for value in values]
    return kusari.Sequential(*[F.identity] * leading, *layers)


def values_of(model):
    return [layer.W.array.item() for layer in model if isinstance(layer, kusari.Link)]


def through(kind, path):
    def carry(source, target):
        if kind == "state_dict":
            return target.load_state_dict(source.state_dict())
        getattr(kusari.serializers, f"save_{kind}")(path, {"net": source.net, "step": 1})
        return kusari.serializers.load(path, target, ignore_names="step")

    return carry


@pytest.mark.parametrize("kind", ["npz", "hdf5", "safetensors", "state_dict"])
@pytest.mark.parametrize("count", [2, 3, 12])
def test_leading_functions_do_not_send_weights_to_other_layers(tmp_path, kind, count):
    carry = through(kind, tmp_path / "file")
    for saved, loaded in itertools.product(range(3), repeat=2):
        source, model = numbered(range(count), saved), numbered([-1] * count, loaded)
        pair = kusari.Chain(net=source), kusari.Chain(net=model)
        if [x.name for x in source[saved:]] == [x.name for x in model[loaded:]]:
            carry(*pair)
            assert values_of(model) == list(range(count))
        else:
            with pytest.raises(ValueError, match="functions before the first link"):
                carry(*pair)
            assert values_of(model) == [-1] * count


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["npz", "hdf5", "safetensors"])
def test_bare_arrays_are_taken_as_the_model_numbers_them(tmp_path, kind):
    arrays = dict(numbered([1, 2, 3], 1).state_dict())
    getattr(kusari.serializers, f"save_{kind}")(tmp_path / "file", arrays)
    kusari.serializers.load(tmp_path / "file", model := numbered([0] * 3, 1))
    assert values_of(model) == [1, 2, 3]


@pytest.mark.filterwarnings("error")
def test_a_layer_that_comes_twice_loads_from_new_and_old_files(tmp_path):
    a, b = numbered([1, 2])
    model = kusari.Sequential(a, b, a, b)
    kusari.serializers.save_npz(tmp_path / "new", model)
    kusari.serializers.save_npz(tmp_path / "old", dict(model.state_dict()))
    for name in ("new", "old"):
        a.W.array[...] = b.W.array[...] = 0
        kusari.serializers.load_npz(tmp_path / name, model)
        assert values_of(model) == [1, 2, 1, 2]


def test_a_file_as_a_state_dict_has_its_numbering_checked(tmp_path):
    kusari.serializers.save_npz(tmp_path / "file", numbered([1, 2, 3], 1))
    with numpy.load(tmp_path / "file") as arrays:
        (model := numbered([0] * 3, 1)).load_state_dict(arrays)
        assert values_of(model) == [1, 2, 3]
        with pytest.raises(ValueError, match="in another way"):
            numbered([0] * 3).load_state_dict(arrays)


def test_numbers_in_other_containers_say_nothing_of_the_order():
    keys, model = ["features.0.weight", "features.2.weight", "head.1.weight"], numbered([9] * 3)
    theirs = {key: numpy.full((1, 1), n, "f") for n, key in enumerate(keys)}
    model.load_state_dict(theirs, {k: f"{x.name}/W" for k, x in zip(keys, model, strict=True)})
    assert values_of(model) == [0, 1, 2]


def test_the_first_layers_load_where_their_numbers_agree(tmp_path):
    kusari.serializers.save_npz(tmp_path / "file", numbered([1, 2, 3], 1))
    model = numbered([0, 0], 1)
    kusari.serializers.load_npz(tmp_path / "file", model, ignore_names="2/W")
    assert values_of(model) == [1, 2]


@pytest.mark.parametrize("stride", [1, 2])
def test_keys_that_count_the_layers_are_not_taken_for_chainers(stride):
    theirs = {f"net.{n * stride}.weight": numpy.full((1, 1), n, "f") for n in range(4)}
    model = kusari.Chain(net=numbered([9] * 4))
    with pytest.raises(ValueError, match="wrong layers"):
        model.load_state_dict(theirs, {key: f"net/{n}/W" for n, key in enumerate(theirs)})
    names = {key: f"net/{layer.name}/W" for key, layer in zip(theirs, model.net, strict=True)}
    model.load_state_dict(theirs, names)
    assert values_of(model.net) == [0, 1, 2, 3]
    dotted = {key.replace("/", "."): value * 2 for key, value in model.state_dict().items()}
    model.load_state_dict(dotted, lambda key: key.replace(".", "/"))
    assert values_of(model.net) == [0, 2, 4, 6]


def test_a_parameter_that_an_operator_replaced_is_named():
    model = kusari.Chain(a=L.Linear(2, 2))
    optimizer = kusari.optimizers.SGD().setup(model)
    model.a.W *= 0.5
    with pytest.raises(TypeError, match="/a/W was replaced by a Variable"):
        optimizer.update()


def test_a_function_may_take_a_childs_place():
    model = kusari.Chain(a=L.Linear(2, 2), b=L.Linear(2, 2))
    model.b = F.identity
    assert sorted(model.state_dict()) == ["a/W", "a/b"]
