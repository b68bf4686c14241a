"""Bare parameters under made-up gradients."""

import numpy

import kusari


def holding(backend, *arrays):
    link = kusari.Link()
    with link.init_scope():
        for number, array in enumerate(arrays):
            setattr(link, f"p{number}", kusari.Parameter(numpy.array(array)))
    return link.to_device(backend.device)


def step(optimizer, *grads):
    for param, grad in zip(optimizer.target.params(), grads, strict=True):
        param.grad = param.device.send(numpy.array(grad, param.dtype))
    optimizer.update()
