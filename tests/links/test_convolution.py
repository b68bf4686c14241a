import numpy
import pytest
from support import assert_close, uniform

from kusari import functions as F
from kusari import links as L

CASES = [
    (L.Convolution1D, F.convolution_nd, (6, 2, 3), {"groups": 2, "cover_all": True, "stride": 3}),
    (L.Convolution2D, F.convolution_nd, (6, 2, 3, 3), {"groups": 2, "dilate": 2, "pad": (1, 0)}),
    (L.Convolution3D, F.convolution_nd, (6, 4, 3, 3, 3), {"stride": 2}),
    (L.DilatedConvolution2D, F.convolution_nd, (6, 4, 3, 3), {"dilate": 2}),
    (L.Deconvolution1D, F.deconvolution_nd, (4, 3, 3), {"groups": 2, "dilate": 2}),
    (L.Deconvolution2D, F.deconvolution_nd, (4, 6, 3, 3), {"stride": 2, "outsize": (10, 12)}),
    (L.Deconvolution3D, F.deconvolution_nd, (4, 6, 3, 3, 3), {"pad": 1}),
]


@pytest.mark.parametrize("sizes", [(4, 6, 3), (None, 6, 3), (6, 3)])
@pytest.mark.parametrize(("cls", "function", "shape", "options"), CASES)
def test_a_layer_applies_its_function(backend, cls, function, shape, options, sizes):
    W, b = uniform(*shape), uniform(6)
    x = uniform(2, 4, *[5] * (len(shape) - 2))
    link = cls(*sizes, initialW=W, initial_bias=b, **options).to_device(backend.device)
    assert_close(link(backend.get_array(x.astype("f"))), function(x, W, b, **options).array)
    assert [(name, p.shape) for name, p in link.namedparams()] == [("/W", shape), ("/b", (6,))]


def test_default_parameters():
    link = L.Convolution2D(40, 60, 3, groups=2)
    assert link.W.array.var() == pytest.approx(1 / 180, rel=0.05)
    assert not link.b.array.any()
    assert not L.DeformableConvolution2D(2, 3, 3).deform_conv.W.array.any()
    assert L.DeconvolutionND(2, 4, 6, 3, nobias=True).b is None


@pytest.mark.parametrize("cls", [L.Convolution1D, L.Convolution2D, L.ConvolutionND])
def test_from_params(cls):
    spatial = [3] * (1 if cls is L.Convolution1D else 2)
    x, W, b = uniform(1, 4, *spatial), uniform(6, 2, *spatial), uniform(6)
    link = cls.from_params(W, b, pad=1, groups=2)
    assert_close(link(x.astype("f")), F.convolution_nd(x, W, b, pad=1, groups=2).array)
    with pytest.raises(ValueError, match=r"b of the shape \(6,\)"):
        cls.from_params(W, uniform(5))


def test_a_subclass_may_initialize_and_read_the_geometry():
    class Doubled(L.Convolution2D):
        def __call__(self, x):
            if self.W.data is None:
                self._initialize_params(x.shape[1])
            return F.convolution_2d(x, self.W * 2, self.b, self.stride, self.pad)

    link = Doubled(3, 2, initialW=1, stride=2)
    assert_close(link(numpy.ones((1, 5, 2, 4), "f")), numpy.full((1, 3, 1, 2), 40))
    assert (link.ksize, link.stride, link.pad, link.dilate) == (2, (2, 2), (0, 0), (1, 1))


def test_channels_that_groups_do_not_divide():
    with pytest.raises(ValueError, match=r"Convolution2D.*groups=2.*3 in and 4 out"):
        L.Convolution2D(3, 4, 1, groups=2)


@pytest.mark.parametrize("channels", [2, None])
def test_depthwise_and_local_layers(backend, channels):
    x = uniform(2, 2, 5, 4)
    for link, function, W, b in [
        (
            L.DepthwiseConvolution2D(channels, 3, 2, 2, initial_bias=1),
            F.depthwise_convolution_2d,
            (3, 2, 2, 2),
            (6,),
        ),
        (
            L.LocalConvolution2D(channels, 3, (5, 4), 2, 2, initial_bias=1),
            F.local_convolution_2d,
            (3, 2, 2, 2, 2, 2),
            (3, 2, 2),
        ),
    ]:
        y = link.to_device(backend.device)(backend.get_array(x.astype("f")))
        link.to_device("@numpy")
        assert (link.W.shape, link.b.shape) == (W, b)
        assert_close(y, function(x, link.W, link.b, 2).array)


def test_a_deformable_layer_with_whole_offsets_is_a_moved_convolution(backend):
    x, W, right = uniform(1, 2, 4, 5), uniform(3, 2, 2, 2), numpy.repeat([1.0, 0.0], 4)
    link = L.DeformableConvolution2D(
        None, 3, 2, offset_initialW=0, offset_initial_bias=right, deform_initialW=W
    )
    y = link.to_device(backend.device)(backend.get_array(x.astype("f")))
    assert_close(y, F.convolution_2d(x, W, pad=(0, 1)).array[..., 2:])
    paths = [f"/{link}_conv/{name}" for link in ("deform", "offset") for name in "Wb"]
    assert [path for path, _ in link.namedparams()] == paths


def test_mlp_convolution():
    x, link = uniform(2, 2, 4, 4).astype("f"), L.MLPConvolution2D((3, 4, 2), 3, activation=F.tanh)
    assert_close(link(x), link[2](F.tanh(link[1](F.tanh(link[0](x))))).array)
    assert [each.W.shape for each in link] == [(3, 2, 3, 3), (4, 3, 1, 1), (2, 4, 1, 1)]


def test_inception_joins_its_paths_in_order(backend):
    link = L.Inception(None, 1, 2, 1, 3, 1, 1, conv_init=1).to_device(backend.device)
    y = link(backend.get_array(numpy.ones((1, 1, 5, 5), "f")))
    assert y.shape == (1, 4, 5, 5)
    assert_close(y[0, :, 2, 2], [1, 2 * 9, 3 * 25, 1])


@pytest.mark.parametrize(
    ("arguments", "shape", "links"),
    [
        ((2, 2, 3, 2, 4, "max", 5), (2, 14, 6, 6), 14),
        ((0, 2, 3, 2, 4, "avg", None, 2), (2, 10, 3, 3), 10),
    ],
)
def test_inception_with_batch_normalization(backend, arguments, shape, links):
    link = L.InceptionBN(3, *arguments).to_device(backend.device)
    y = link(backend.get_array(uniform(2, 3, 6, 6).astype("f")))
    assert (y.shape, len(list(link.children()))) == (shape, links)
    link.cleargrads()
    F.sum(y).backward()
    assert all(parameter.grad is not None for parameter in link.params())


def test_impossible_blocks():
    with pytest.raises(ValueError, match="'min'"):
        L.InceptionBN(3, 2, 2, 3, 2, 4, "min", 5)
    with pytest.raises(ValueError, match="stride=2"):
        L.InceptionBN(3, 2, 2, 3, 2, 4, "max", 5, 2)
    with pytest.raises(ValueError, match="channel counts"):
        L.MLPConvolution2D(3, 4, 1)
