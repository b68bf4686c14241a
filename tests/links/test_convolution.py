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
