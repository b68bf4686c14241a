"""The layers that draw, keep state or hold arrays of their own, inside a compiled step."""

import numpy
import pytest
from compile_support import batches, compare, state_of, strict

import kusari
import kusari.functions as F
import kusari.links as L
from kusari.link_hooks import SpectralNormalization, WeightStandardization

pytestmark = strict
TREE = ((0, 1), 2)


def on_h(layer):
    return layer, lambda h, t: layer(h)


def on_labels(layer):
    """The mean loss. Steps down the sine of a sum overshoot, and amplify rounding 5,000 times."""
    return layer, lambda h, t: layer(h, t) / len(t)


def on_sequences(layer, states):
    return layer, lambda h, t: F.concat(layer(*[None] * states, [h[:2], h[2:]])[-1], 0)


def crf():
    layer = L.CRF1d(4)
    return layer, lambda h, t: layer([h[:3], h[3:5]], [t[:3], t[3:5]])


LAYERS = {
    "gaussian": lambda: on_h(lambda h: F.gaussian(h, h * 0.1)),
    "gumbel_softmax": lambda: on_h(F.gumbel_softmax),
    "rrelu": lambda: on_h(F.rrelu),
    "zoneout": lambda: on_h(lambda h: F.zoneout(h, h * 2)),
    "dropconnect": lambda: on_h(L.SimplifiedDropconnect(4, 3)),
    "renormalization": lambda: on_h(L.BatchRenormalization(4, rmax=2, dmax=1)),
    "decorrelation": lambda: on_h(L.DecorrelatedBatchNormalization(4, groups=2)),
    "lazy norm": lambda: on_h(L.BatchNormalization(axis=0, use_gamma=False)),
    "spectral": lambda: on_h(L.Linear(3).add_hook(SpectralNormalization(use_gamma=True))),
    "standardized": lambda: on_h(L.Linear(4, 3).add_hook(WeightStandardization())),
    "gru": lambda: on_h(L.GRU(4, 3)),
    "peephole": lambda: on_h(L.StatefulPeepholeLSTM(4, 3)),
    "zoneout lstm": lambda: on_h(L.StatefulZoneoutLSTM(4, 3)),
    "any cell": lambda: on_h(L.Stateful(L.StatelessLSTM(4, 3))),
    "bidirectional": lambda: on_sequences(L.NStepBiGRU(2, 4, 3, 0.5), 1),
    "negative sampling": lambda: on_labels(L.NegativeSampling(4, [3, 2, 1], 2)),
    "black out": lambda: on_labels(L.BlackOut(4, [3, 2, 1], 2)),
    "hierarchical softmax": lambda: on_labels(L.BinaryHierarchicalSoftmax(4, TREE)),
    "crf": crf,
}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("whole_step", [True, False])
def test_layer(name, whole_step):
    def program(wrap):
        first, (layer, apply) = L.Linear(4, 4), LAYERS[name]()
        model = kusari.ChainList(first, *[layer] * isinstance(layer, kusari.Link))
        optimizer = kusari.optimizers.SGD(0.1).setup(model)
        apply = apply if whole_step else wrap(apply)

        def step(x, t):
            model.cleargrads()
            loss = F.mean(F.sin(apply(first(x), t)))
            loss.backward()
            for end in (loss, getattr(layer, "c", loss)):
                end.unchain_backward()
            optimizer.update()
            return loss

        step = wrap(step) if whole_step else step
        yield from (step(*batch) for batch in batches(6, 6, 4))
        yield state_of(model), numpy.random.rand()

    compare(program, replays=4)
