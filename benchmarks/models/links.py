"""The steps in Chainer's API. Where Kusari is not installed, they run on the real Chainer.

Each is a ``partial`` of a function and its batch, so that the function can be compiled.
"""

from __future__ import annotations

import math
import warnings
from functools import partial
from typing import Any, Callable

import numpy

from benchmarks.models import data

try:
    import kusari as framework
except ImportError:
    import chainer as framework

F, L, optimizers = framework.functions, framework.links, framework.optimizers
Step = Callable[[], Any]

_LEAVES = {"W": "weight", "gamma": "weight", "b": "bias", "beta": "bias"}


def prepared(model: Any, device: Any) -> Any:
    """The model with the common first weights, on ``device``."""
    for path, param in model.namedparams():
        *parents, leaf = path[1:].split("/")
        param.array[...] = data.weight(".".join([*parents, _LEAVES.get(leaf, leaf)]), *param.shape)
    return model.to_device(device)


def send(device: Any, *arrays: Any) -> Any:
    return framework.get_device(device).send(arrays)


def training(model: Any, optimizer: Any, loss_of: Callable[..., Any], *batch: Any) -> Step:
    optimizer.setup(model)

    def step(*batch: Any) -> Any:
        model.cleargrads()
        loss = loss_of(*batch)
        loss.backward()
        optimizer.update()
        return loss.array

    step.optimizer = optimizer
    return partial(step, *batch)


def compiled(step: Any) -> Step:
    warnings.simplefilter("error", framework.compiling.EagerWarning)
    return partial(framework.compile(step.func), *step.args)


def classifying(model: Any, optimizer: Any, device: Any, classes: int, *shape: int) -> Step:
    x, t = send(device, data.values("x", *shape), data.labels("t", classes, shape[0]))
    prepared(model, device)
    return training(model, optimizer, lambda x, t: F.softmax_cross_entropy(model(x), t), x, t)


class Dense(framework.ChainList):
    def __init__(self, sizes: list[int], activation: Any) -> None:
        super().__init__(*map(L.Linear, sizes, sizes[1:]))
        self.activation = activation

    def forward(self, x: Any) -> Any:
        *hidden, last = self
        for layer in hidden:
            x = self.activation(layer(x))
        return last(x)


class ConvNorm(framework.Chain):
    def __init__(self, inputs: int, outputs: int, ksize: int, stride: int = 1) -> None:
        super().__init__()
        with self.init_scope():
            self.conv = L.Convolution2D(inputs, outputs, ksize, stride, ksize // 2, nobias=True)
            self.norm = L.BatchNormalization(outputs, eps=1e-5, initial_avg_var=1)

    def forward(self, x: Any) -> Any:
        return self.norm(self.conv(x))


class Residual(framework.Chain):
    """Two 3x3 layers, or a bottleneck that has its stride in the 3x3 layer."""

    def __init__(self, inputs: int, outputs: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        narrow = outputs // 4
        layers = [(inputs, outputs, 3, stride), (outputs, outputs, 3)]
        if bottleneck:
            layers = [(inputs, narrow, 1), (narrow, narrow, 3, stride), (narrow, outputs, 1)]
        with self.init_scope():
            self.layers = framework.ChainList(*(ConvNorm(*each) for each in layers))
            same = inputs == outputs and stride == 1
            self.shortcut = None if same else ConvNorm(inputs, outputs, 1, stride)

    def forward(self, x: Any) -> Any:
        *inner, last = self.layers
        h = x
        for layer in inner:
            h = F.relu(layer(h))
        return F.relu(last(h) + (x if self.shortcut is None else self.shortcut(x)))


class ResNet(framework.Chain):
    """With ``bottleneck``, the ImageNet form; else the CIFAR form."""

    def __init__(self, depths: tuple[int, ...], width: int, classes: int, bottleneck: bool) -> None:
        super().__init__()
        self.bottleneck = bottleneck
        with self.init_scope():
            self.stem = ConvNorm(3, width, 7, 2) if bottleneck else ConvNorm(3, width, 3)
            self.blocks, inputs = framework.ChainList(), width
            for stage, depth in enumerate(depths):
                outputs = width * 2**stage * (4 if bottleneck else 1)
                for i in range(depth):
                    stride = 2 if stage and not i else 1
                    self.blocks.append(Residual(inputs, outputs, stride, bottleneck))
                    inputs = outputs
            self.head = L.Linear(inputs, classes)

    def forward(self, x: Any) -> Any:
        h = F.relu(self.stem(x))
        if self.bottleneck:
            h = F.max_pooling_2d(h, 3, 2, 1, cover_all=False)
        for block in self.blocks:
            h = block(h)
        return self.head(F.average_pooling_2d(h, h.shape[2:]))


def _composed_gelu(x: Any) -> Any:
    return x * F.ndtr(x)


def _composed_attention(q: Any, k: Any, v: Any, is_causal: bool) -> Any:
    scores = F.matmul(q, k, transb=True) / math.sqrt(q.shape[-1])
    future = numpy.triu(numpy.full(scores.shape[2:], -1e9, scores.dtype), 1)
    return F.matmul(F.softmax(scores + future if is_causal else scores, axis=3), v)


# Chainer has neither.
gelu = getattr(F, "gelu", _composed_gelu)
attention = getattr(F, "scaled_dot_product_attention", _composed_attention)


class Block(framework.Chain):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        with self.init_scope():
            self.norm1, self.norm2 = (L.LayerNormalization(width, eps=1e-5) for _ in range(2))
            self.qkv, self.mix = L.Linear(width, 3 * width), L.Linear(width, width)
            self.up, self.down = L.Linear(width, 4 * width), L.Linear(4 * width, width)

    def forward(self, x: Any, batch: int) -> Any:
        """``x`` has a row for each token."""
        qkv = self.qkv(self.norm1(x)).reshape(batch, len(x) // batch, 3, self.heads, -1)
        q, k, v = (each.transpose(0, 2, 1, 3) for each in F.separate(qkv, 2))
        x = x + self.mix(attention(q, k, v, is_causal=True).transpose(0, 2, 1, 3).reshape(x.shape))
        return x + self.down(gelu(self.up(self.norm2(x))))


class GPT(framework.Chain):
    def __init__(self, symbols: int, length: int, width: int, heads: int, depth: int) -> None:
        super().__init__()
        with self.init_scope():
            self.tokens, self.places = L.EmbedID(symbols, width), L.EmbedID(length, width)
            self.blocks = framework.ChainList(*(Block(width, heads) for _ in range(depth)))
            self.norm, self.head = L.LayerNormalization(width, eps=1e-5), L.Linear(width, symbols)

    def forward(self, ids: Any) -> Any:
        h = (self.tokens(ids) + self.places.W).reshape(ids.size, -1)
        for block in self.blocks:
            h = block(h, len(ids))
        return self.head(self.norm(h))


class WordModel(framework.Chain):
    def __init__(self, words: int, units: int) -> None:
        super().__init__()
        with self.init_scope():
            self.embed, self.head = L.EmbedID(words, units), L.Linear(units, words)
            self.first, self.second = L.LSTM(units, units), L.LSTM(units, units)

    def forward(self, ids: Any) -> Any:
        return self.head(self.second(self.first(self.embed(ids))))


def ops(device: Any, depth: int, width: int) -> Step:
    arrays = data.values("x", width), data.weight("weight", width), data.weight("bias", width)
    x, w, b = send(device, *arrays)
    w, b = framework.Variable(w), framework.Variable(b)

    def step(h: Any) -> Any:
        w.cleargrad()
        b.cleargrad()
        for _ in range(depth):
            h = F.tanh(h * w + b)
        loss = F.sum(h)
        loss.backward()
        return loss.array, w.grad, b.grad

    return partial(step, x)


def long_chain(device: Any, depth: int, width: int, batch: int) -> Step:
    model = Dense([width] * (depth + 1) + [10], F.tanh)
    return classifying(model, optimizers.Adam(1e-4), device, 10, batch, width)


def mlp(device: Any, units: int, batch: int) -> Step:
    model = Dense([784, units, units, 10], F.relu)
    return classifying(model, optimizers.Adam(1e-5), device, 10, batch, 784)


def resnet20(device: Any, width: int, batch: int, side: int) -> Step:
    model = ResNet((3, 3, 3), width, 10, False)
    return classifying(model, optimizers.MomentumSGD(0.01), device, 10, batch, 3, side, side)


def resnet50_train(device: Any, width: int, batch: int, side: int) -> Step:
    model = ResNet((3, 4, 6, 3), width, 1000, True)
    return classifying(model, optimizers.MomentumSGD(1e-3), device, 1000, batch, 3, side, side)


def resnet50_infer(device: Any, width: int, batch: int, side: int) -> Step:
    model = prepared(ResNet((3, 4, 6, 3), width, 1000, True), device)
    (x,) = send(device, data.values("x", batch, 3, side, side))

    def step(x: Any) -> Any:
        with framework.using_config("train", False), framework.no_backprop_mode():
            return model(x).array

    return partial(step, x)


def lstm_cell(device: Any, batch: int, units: int) -> Step:
    states = [data.values(name, batch, units) for name in ("c", "gc", "gh")]
    x, c, gc, gh = send(device, data.values("x", batch, 4 * units), *states)

    def step(x: Any, c: Any, gc: Any, gh: Any) -> Any:
        inputs = framework.Variable(c), framework.Variable(x)
        new_c, h = F.lstm(*inputs)
        framework.backward([new_c, h], [framework.Variable(gc), framework.Variable(gh)])
        return h.array, inputs[0].grad, inputs[1].grad

    return partial(step, x, c, gc, gh)


def _ragged(link: Any, states: int, device: Any, count: int, longest: int, units: int) -> Step:
    model = prepared(link(1, units, units, 0), device)
    xs = list(send(device, *data.sequences(count, longest, units)))

    def loss(xs: Any) -> Any:
        last = model(*[None] * states, xs)[0]
        return F.mean(last * last)

    return training(model, optimizers.SGD(1), loss, xs)


def ragged_lstm(device: Any, count: int, longest: int, units: int) -> Step:
    return _ragged(L.NStepLSTM, 2, device, count, longest, units)


def ragged_gru(device: Any, count: int, longest: int, units: int) -> Step:
    return _ragged(L.NStepGRU, 1, device, count, longest, units)


def word_lm(device: Any, words: int, units: int, steps: int, batch: int) -> Step:
    model = prepared(WordModel(words, units), device)
    (text,) = send(device, data.labels("text", words, steps + 1, batch))

    def loss(text: Any) -> Any:
        for layer in (model.first, model.second):
            if layer.h is not None:
                layer.set_state(*(framework.Variable(each.array) for each in (layer.c, layer.h)))
        return sum(F.softmax_cross_entropy(model(text[i]), text[i + 1]) for i in range(steps))

    return training(model, optimizers.SGD(0.1), loss, text)


def gpt(
    device: Any, symbols: int, length: int, width: int, heads: int, depth: int, batch: int
) -> Step:
    model = prepared(GPT(symbols, length, width, heads, depth), device)
    text = data.labels("text", symbols, batch, length + 1)
    x, t = send(device, text[:, :-1].copy(), text[:, 1:].ravel())
    return training(
        model, optimizers.Adam(1e-4), lambda x, t: F.softmax_cross_entropy(model(x), t), x, t
    )


def convolution(
    device: Any,
    image: list[int],
    filters: int,
    ksize: int,
    stride: int = 1,
    groups: int = 1,
    transposed: bool = False,
) -> Step:
    """One layer, forward and backward, on channels-last data as inside a network."""
    batch, channels, *size = image
    layer = L.DeconvolutionND if transposed else L.ConvolutionND
    model = layer(len(size), channels, filters, ksize, stride, (ksize - 1) // 2, groups=groups)
    prepared(model, device)
    (x,) = send(device, numpy.moveaxis(data.values("x", batch, *size, channels), -1, 1))
    size = model(x).shape[2:]
    (gy,) = send(device, numpy.moveaxis(data.values("gy", batch, *size, filters), -1, 1))

    def step(x: Any, gy: Any) -> Any:
        model.cleargrads()
        source = framework.Variable(x)
        y = model(source)
        y.grad = gy
        y.backward()
        return y.array, source.grad, model.W.grad

    return partial(step, x, gy)
