"""Train a sequence-to-sequence model to normalise date spans. A grammar gives the true answers."""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import Any

import common
import date_spans
import numpy

import kusari
import kusari.functions as F
import kusari.links as L
from kusari.iterators import SerialIterator
from kusari.training import StandardUpdater, Trainer, extensions

END = "\n"  # also what the decoder starts from
ALPHABET = END + "0123456789/-: T"
LONGEST = len("2017-03-05T09:30/2017-03-07T10:00" + END)
BATCH_SIZE = 64
SHOWN = ["2017/3/5 9:30-2017/3/7", "1999/12/31-2000/1/1 0:05", "2024/02/29 8:00-17:45"]


class Translator(kusari.Chain):
    """An encoder and a decoder with attention. A batch is a list of texts of any lengths."""

    def __init__(self, units: int) -> None:
        super().__init__()
        with self.init_scope():
            self.embed = L.EmbedID(len(ALPHABET), 16)
            self.encoder = L.NStepBiLSTM(1, 16, units // 2, dropout=0)
            self.decoder = L.NStepLSTM(1, 16, units, dropout=0)
            self.mix = L.Linear(2 * units, units)
            self.scores = L.Linear(units, len(ALPHABET))

    def embedded(self, texts: Sequence[str]) -> Sequence[kusari.Variable]:
        """One array for each text, from a single look-up."""
        ids = numpy.array([ALPHABET.index(each) for each in "".join(texts)], numpy.int32)
        ends = numpy.cumsum([len(text) for text in texts])
        return F.split_axis(self.embed(self.device.send(ids)), ends[:-1], axis=0)

    def encode(self, sources: Sequence[str]) -> tuple[Any, Any, Any]:
        """What the decoder can look at, a mask that hides the padding, and its first state."""
        h, c, outputs = self.encoder(None, None, self.embedded(sources))
        memory = F.pad_sequence(outputs)
        padding = numpy.arange(memory.shape[1]) >= [[[len(text)]] for text in sources]
        mask = self.device.send(numpy.where(padding, -1e4, 0).astype(memory.dtype))
        return memory, mask, [F.concat(F.separate(both), axis=1)[None] for both in (h, c)]

    def decode(self, memory: Any, mask: Any, state: Any, inputs: Sequence[str]) -> tuple[Any, Any]:
        """The scores of the character after each one of ``inputs``, and the new state."""
        *state, outputs = self.decoder(*state, self.embedded(inputs))
        queries = F.pad_sequence(outputs)
        attention = F.softmax(F.matmul(queries, memory, transb=True) + mask, axis=2)
        both = F.concat([queries, F.matmul(attention, memory)], axis=2)
        return self.scores(F.tanh(self.mix(both.reshape(-1, both.shape[2])))), state

    def forward(self, sources: Sequence[str], targets: Sequence[str]) -> kusari.Variable:
        scores, _ = self.decode(*self.encode(sources), [END + text for text in targets])
        labels = [numpy.array([*map(ALPHABET.index, text + END)], numpy.int32) for text in targets]
        padded = kusari.dataset.concat_examples(labels, self.device, padding=-1)
        loss = F.softmax_cross_entropy(scores, padded.reshape(-1))
        kusari.report({"loss": loss}, self)
        return loss

    def translate(self, sources: Sequence[str]) -> list[str]:
        """Write the most likely character, again and again."""
        texts = [END] * len(sources)
        with kusari.no_backprop_mode():
            memory, mask, state = self.encode(sources)
            for _ in range(LONGEST):
                scores, state = self.decode(memory, mask, state, [text[-1] for text in texts])
                best = kusari.backend.to_host(scores.array).argmax(axis=1)
                texts = [text + ALPHABET[i] for text, i in zip(texts, best, strict=True)]
        return [text.split(END)[1] for text in texts]

    def examine(self, sources: Sequence[str], targets: Sequence[str]) -> None:
        self(sources, targets)
        exact = numpy.mean(numpy.array(self.translate(sources)) == targets)
        kusari.report({"exact": exact}, self)


def columns(batch: Sequence[tuple[str, str]], device: Any) -> tuple[Any, ...]:
    """The converter: texts stay texts until the model embeds them."""
    return tuple(zip(*batch, strict=True))


def main(argv: list[str] | None = None) -> None:
    parser = common.make_parser(__doc__)
    args = parser.parse_args(argv)
    with common.setting_up(parser, args) as device:
        rng = random.Random(args.seed)
    epochs = args.epochs or 2
    texts = dict.fromkeys(date_spans.random_span(rng) for _ in range(600 if args.quick else 16_000))
    pairs = [(text, date_spans.normalise(text)) for text in texts]
    train, test = pairs[len(pairs) // 20 :], pairs[: len(pairs) // 20]

    model = Translator(32 if args.quick else 96)
    optimizer = kusari.optimizers.Adam(alpha=0.01).setup(model)
    optimizer.add_hook(kusari.optimizer_hooks.GradientClipping(1))
    updater = StandardUpdater(SerialIterator(train, BATCH_SIZE), optimizer, columns, device)
    trainer = Trainer(updater, (epochs, "epoch"), args.out / "date-spans")
    test_batches = SerialIterator(test, 200, repeat=False, shuffle=False)
    evaluator = extensions.Evaluator(test_batches, model, columns, eval_func=model.examine)
    trainer.extend(evaluator, name="test")
    trainer.extend(extensions.CosineShift("alpha", epochs * len(train) // BATCH_SIZE))
    common.run(trainer, ["main/loss", "test/main/loss"], ["test/main/exact"], args.resume)

    for text, answer in zip(SHOWN, model.translate(SHOWN), strict=True):
        truth = date_spans.normalise(text)
        print(f"{text:26} -> {answer}" + ("" if answer == truth else f"  (wrong: {truth})"))
    exact = trainer.get_extension("LogReport").log[-1]["test/main/exact"]
    print(f"exactly right: {exact:.1%} of {len(test):,} new spans")


if __name__ == "__main__":
    main()
