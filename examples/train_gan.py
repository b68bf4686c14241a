"""Train a GAN whose critic is spectrally normalized, and draw a grid of its pictures."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import common
import image_data
import numpy
from PIL import Image

import kusari
import kusari.functions as F
import kusari.links as L
from kusari.iterators import SerialIterator
from kusari.link_hooks import SpectralNormalization
from kusari.training import StandardUpdater, Trainer, extensions

EPOCHS = {"digits": 60, "fashion-mnist": 5}
NOISE = 32
GRID = 10


class Generator(kusari.Chain):
    """Turns noise into a picture whose side is a multiple of 4."""

    def __init__(self, side: int) -> None:
        super().__init__()
        self.start_shape = (64, side // 4, side // 4)
        with self.init_scope():
            self.project = L.Linear(NOISE, int(numpy.prod(self.start_shape)))
            self.first_norm = L.BatchNormalization(64)
            self.first = L.Deconvolution2D(64, 32, ksize=4, stride=2, pad=1, nobias=True)
            self.second_norm = L.BatchNormalization(32)
            self.second = L.Deconvolution2D(32, 1, ksize=4, stride=2, pad=1)

    def forward(self, noise: Any) -> kusari.Variable:
        h = self.project(self.device.send(noise)).reshape(-1, *self.start_shape)
        h = self.first(F.relu(self.first_norm(h)))
        return F.sigmoid(self.second(F.relu(self.second_norm(h))))


def make_critic(side: int) -> kusari.Sequential:
    """Scores real pictures high. No layer can stretch its input, which keeps the game stable."""
    return kusari.Sequential(
        lambda x: 8 * x - 2,  # only here can differences grow, so that they reach the hinge
        L.Convolution2D(1, 32, ksize=4, stride=2, pad=1).add_hook(SpectralNormalization()),
        F.leaky_relu,
        L.Convolution2D(32, 64, ksize=4, stride=2, pad=1).add_hook(SpectralNormalization()),
        F.leaky_relu,
        L.Linear(64 * (side // 4) ** 2, 1).add_hook(SpectralNormalization()),
    )


def draw_noise(count: int) -> Any:
    return numpy.random.standard_normal((count, NOISE)).astype(numpy.float32)


class GanUpdater(StandardUpdater):
    """One step for each player, with hinge losses."""

    def update_core(self) -> None:
        for_generator, for_critic = self.get_optimizer("generator"), self.get_optimizer("critic")
        generator, critic = for_generator.target, for_critic.target
        real, _ = self.converter(self.get_iterator("main").next(), self.device)
        fake = generator(draw_noise(real.shape[0]))

        critic_loss = F.mean(F.relu(1 - critic(real))) + F.mean(F.relu(1 + critic(fake.array)))
        for_critic.update(lambda: critic_loss)
        generator_loss = -F.mean(critic(fake))
        for_generator.update(lambda: generator_loss)
        kusari.report({"critic/loss": critic_loss, "generator/loss": generator_loss})


def save_grid(generator: Generator, noise: Any, path: Path) -> None:
    with kusari.using_config("train", False), kusari.no_backprop_mode():
        pictures = kusari.backend.to_host(generator(noise).array)[:, 0]
    framed = numpy.pad(pictures, ((0, 0), (1, 1), (1, 1)))
    side = framed.shape[-1]
    grid = framed.reshape(GRID, GRID, side, side).swapaxes(1, 2).reshape(GRID * side, -1)
    image = Image.fromarray(numpy.rint(255 * grid).astype(numpy.uint8))
    image.resize((600, 600), Image.Resampling.NEAREST).save(path)


def main(argv: list[str] | None = None) -> None:
    parser = common.make_parser(__doc__)
    image_data.add_options(parser)
    args = parser.parse_args(argv)
    with common.setting_up(parser, args) as device:
        train, _ = image_data.load(args.dataset, args.quick, args.data)
    epochs = args.epochs or (2 if args.quick else EPOCHS[args.dataset])
    side = train[0][0].shape[-1]

    generator = Generator(side)
    optimizers = {
        "generator": kusari.optimizers.Adam(0.001, beta1=0, beta2=0.9).setup(generator),
        "critic": kusari.optimizers.Adam(0.004, beta1=0, beta2=0.9).setup(make_critic(side)),
    }
    updater = GanUpdater(SerialIterator(train, 64), optimizers, device=device)
    out = args.out / f"gan-{args.dataset}"
    trainer = Trainer(updater, (epochs, "epoch"), out)
    for optimizer in optimizers.values():  # or else the two would circle each other to the end
        trainer.extend(
            extensions.CosineShift("alpha", epochs, optimizer=optimizer), trigger=(1, "epoch")
        )
    noise, path = draw_noise(GRID * GRID), out / "pictures.png"
    trainer.extend(lambda _: save_grid(generator, noise, path), "pictures", (1, "epoch"))
    common.run(trainer, ["generator/loss", "critic/loss"], [], args.resume)
    print(f"pictures: {path}")


if __name__ == "__main__":
    main()
