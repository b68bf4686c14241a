"""Training runs that both Chainer 7.8.1 (on Python 3.7) and Kusari can build.

Under the real Chainer, ``python recipes.py write DIR`` made the ``runs.npz`` beside this file.
To check the other direction, write under Kusari, and ``python recipes.py check DIR`` under Chainer.
"""

import sys
from pathlib import Path

import numpy

try:
    import kusari as framework
except ImportError:
    import chainer as framework

hooks = framework.optimizer_hooks
X = numpy.linspace(-1, 2, 12, dtype=numpy.float32).reshape(4, 3)
STEPS = 6

#: For each run, the optimizer, its options and a hook. Together they use every option.
RUNS = {
    "SGD": ("SGD", {"lr": 0.1}, None),
    "MomentumSGD": ("MomentumSGD", {"momentum": 0.7}, None),
    "CorrectedMomentumSGD": ("CorrectedMomentumSGD", {"momentum": 0.7}, None),
    "NesterovAG": ("NesterovAG", {"momentum": 0.7}, None),
    "AdaGrad": ("AdaGrad", {"lr": 0.1, "eps": 0.1}, None),
    "AdaDelta": ("AdaDelta", {"rho": 0.8, "eps": 0.01}, None),
    "RMSprop": ("RMSprop", {"alpha": 0.8, "eps": 0.1}, None),
    "RMSprop-inside": ("RMSprop", {"eps": 0.1, "eps_inside_sqrt": True}, None),
    "RMSpropGraves": ("RMSpropGraves", {"lr": 0.01, "alpha": 0.8, "momentum": 0.7}, None),
    "SMORMS3": ("SMORMS3", {"lr": 0.3, "eps": 0.01}, None),
    "MSVAG": ("MSVAG", {"beta": 0.8, "eta": 0.5, "weight_decay_rate": 0.1}, None),
    "Adam": ("Adam", {"alpha": 0.1, "beta1": 0.8, "beta2": 0.9, "eps": 0.1}, None),
    "AdamW": ("AdamW", {"eta": 0.5, "weight_decay_rate": 0.1}, None),
    "AMSGrad": ("AMSGrad", {"alpha": 0.1, "beta2": 0.5, "eta": 0.5}, None),
    "AdaBound": ("AdaBound", {"alpha": 0.1, "final_lr": 0.1, "gamma": 0.5}, None),
    "AMSBound": ("AMSBound", {"alpha": 0.1, "beta2": 0.5, "gamma": 0.5}, None),
    "WeightDecay": ("SGD", {}, hooks.WeightDecay(0.5)),
    "Lasso": ("SGD", {}, hooks.Lasso(0.5)),
    "GradientClipping": ("SGD", {}, hooks.GradientClipping(2.5)),
    "GradientHardClipping": ("SGD", {}, hooks.GradientHardClipping(-0.2, 0.5)),
    "GradientLARS": ("SGD", {}, hooks.GradientLARS(1.0, 0.1)),
    "GradientNoise": ("SGD", {}, hooks.GradientNoise(0.3)),
}


class Run:
    """Two parameters under made-up gradients, with the optimizer's state saved beside them."""

    def __init__(self, name, dtype=numpy.float64):
        self.link = framework.Link()
        with self.link.init_scope():
            self.link.W = framework.Parameter(X[:2].astype(dtype))
            self.link.b = framework.Parameter(numpy.array(0.5, dtype))
        kind, options, hook = RUNS[name]
        self.optimizer = getattr(framework.optimizers, kind)(**options).setup(self.link)
        if hook is not None:
            self.optimizer.add_hook(hook)

    def advance(self, steps):
        for _ in range(steps):
            numpy.random.seed(self.optimizer.t)
            for param in self.link.params():
                grad = numpy.asarray(numpy.random.normal(size=param.shape), param.dtype)
                param.grad = param.device.send(grad)
            self.optimizer.update()
        return self

    def serialize(self, serializer):
        self.link.serialize(serializer["link"])
        self.optimizer.serialize(serializer["optimizer"])


class Runs(dict):
    def serialize(self, serializer):
        for name, run in self.items():
            run.serialize(serializer[name])


def write(folder):
    runs = Runs((name, Run(name).advance(STEPS)) for name in RUNS)
    arrays = framework.serializers.npz.serialize(runs)
    framework.serializers.save_npz(str(folder / "runs.npz"), arrays)


def check(folder):
    for name in RUNS:
        loaded, own = Run(name), Run(name).advance(STEPS)
        framework.serializers.load_npz(str(folder / "runs.npz"), loaded, path=f"{name}/")
        if name != "MSVAG" or framework.__name__ == "kusari":  # Chainer's forgets its bias
            loaded.advance(2), own.advance(2)
        numpy.testing.assert_allclose(loaded.link.W.array, own.link.W.array, 1e-9, err_msg=name)


if __name__ == "__main__":
    {"write": write, "check": check}[sys.argv[1]](Path(sys.argv[2]))
