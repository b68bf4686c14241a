"""Train a character language model with truncated backprop, and let it write."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import common
import numpy

import kusari
import kusari.functions as F
import kusari.links as L
from kusari.iterators import SerialIterator
from kusari.training import StandardUpdater, Trainer, extensions

STREAMS = 32  # the text is read at this many places side by side
WINDOW = 48  # gradients reach back this many characters; the state goes on beyond them


class LanguageModel(kusari.Chain):
    """An LSTM that carries its state from one call to the next."""

    def __init__(self, characters: int, units: int) -> None:
        super().__init__()
        with self.init_scope():
            self.embed = L.EmbedID(characters, 64)
            self.lstm = L.NStepLSTM(1, 64, units, dropout=0)
            self.scores = L.Linear(units, characters)
        # As persistent values they are part of a snapshot, and move with the model.
        self.add_persistent("h", None)
        self.add_persistent("c", None)

    def reset_state(self) -> None:
        self.h = self.c = None

    def predict(self, x: Any) -> kusari.Variable:
        """Score the next character at each position of ``x``, which is (streams, time)."""
        h, c, outputs = self.lstm(self.h, self.c, F.separate(self.embed(x)))
        self.h, self.c = h.array, c.array  # arrays have no history: backprop is cut off here
        return self.scores(F.dropout(F.concat(outputs, axis=0), 0.1))

    def forward(self, x: Any, t: Any) -> kusari.Variable:
        loss = F.softmax_cross_entropy(self.predict(x), t.reshape(-1))
        kusari.report({"bits": loss / math.log(2)}, self)
        return loss


def windows(ids: Any) -> list[tuple[Any, Any]]:
    """Inputs and targets. Read in order, row i of each batch continues row i of the one before."""
    count = (len(ids) - 1) // (STREAMS * WINDOW)
    x, t = (
        ids[shift : shift + STREAMS * count * WINDOW]
        .reshape(STREAMS, count, WINDOW)
        .swapaxes(0, 1)
        .reshape(-1, WINDOW)
        for shift in (0, 1)
    )
    return list(zip(x, t, strict=True))


def write(model: LanguageModel, alphabet: Any, length: int, temperature: float = 0.6) -> str:
    """Draw one character after another."""
    model.reset_state()
    ids = [0]
    with kusari.using_config("train", False), kusari.no_backprop_mode():
        for _ in range(length):
            scores = model.predict(model.device.send(numpy.array([ids[-1:]], numpy.int32)))
            scores = kusari.backend.to_host(scores.array)[0] / temperature
            ids.append(int(numpy.argmax(scores + numpy.random.gumbel(size=scores.shape))))
    return "".join(alphabet[ids[1:]])


def read_text(path: Path | None) -> str:
    if path is None:
        from pydoc_data.topics import topics

        lines = (" ".join(line.split()) for line in "\n".join(topics.values()).splitlines())
        return "\n".join(dict.fromkeys(line for line in lines if line[:1].isalpha()))  # no tables
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text: {error}") from error
    if len(text) <= (least := 2 * STREAMS * WINDOW + 1):
        raise ValueError(f"{path} has {len(text):,} characters, and more than {least:,} are needed")
    return text


def main(argv: list[str] | None = None) -> None:
    parser = common.make_parser(__doc__)
    parser.add_argument("--text", type=Path, metavar="FILE", help="by default Python's own help")
    args = parser.parse_args(argv)
    with common.setting_up(parser, args) as device:
        text = read_text(args.text)[: 20_000 if args.quick else None]
    epochs = args.epochs or (2 if args.quick else 3)
    alphabet, ids = numpy.unique(list(text), return_inverse=True)
    held_out = max(len(ids) // 20, STREAMS * WINDOW + 1)
    train, test = map(windows, numpy.split(ids.astype(numpy.int32), [-held_out]))

    model = LanguageModel(len(alphabet), 64 if args.quick else 256)
    optimizer = kusari.optimizers.Adam(alpha=0.005).setup(model)
    optimizer.add_hook(kusari.optimizer_hooks.GradientClipping(1))
    updater = StandardUpdater(
        SerialIterator(train, STREAMS, shuffle=False), optimizer, device=device
    )
    trainer = Trainer(updater, (epochs, "epoch"), args.out / "language-model")
    reader = model.copy()  # the same parameters, with a state of its own
    test_batches = SerialIterator(test, STREAMS, repeat=False, shuffle=False)
    evaluator = extensions.Evaluator(
        test_batches, reader, device=device, eval_hook=lambda _: reader.reset_state()
    )
    trainer.extend(evaluator, name="test")
    trainer.extend(extensions.CosineShift("alpha", epochs * len(train) // STREAMS))
    common.run(trainer, ["main/bits", "test/main/bits"], [], args.resume)

    print(write(reader, alphabet, 80 if args.quick else 600))
    bits = trainer.get_extension("LogReport").log[-1]["test/main/bits"]
    print(f"\nbits per character: {bits:.2f}; guessing would take {math.log2(len(alphabet)):.2f}")


if __name__ == "__main__":
    main()
