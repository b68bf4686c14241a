"""Generate text with a published GPT-2, after fine-tuning it on a text file if one is given.

python examples/pretrained/gpt2.py "Once upon a time"
python examples/pretrained/gpt2.py "Once upon a time" --tune story.txt --save tuned
python examples/pretrained/gpt2.py "Once upon a time" --model tuned
"""

from __future__ import annotations

import argparse
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy
import published

import kusari
import kusari.functions as F
import kusari.links as L

DEFAULT = "distilbert/distilgpt2"


class Block(kusari.Chain):
    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__()
        width, eps = settings["n_embd"], settings["layer_norm_epsilon"]
        self.heads, self.dropout = settings["n_head"], settings["resid_pdrop"]
        with self.init_scope():
            self.ln_1, self.ln_2 = (L.LayerNormalization(width, eps) for _ in range(2))
            self.qkv, self.mix, self.up, self.down = (
                L.Linear(inputs * width, outputs * width, initialW=0)
                for inputs, outputs in ((1, 3), (1, 1), (1, 4), (4, 1))
            )

    def forward(self, x: Any, cache: Any, start: int) -> kusari.Variable:
        batch, length, _ = x.shape
        qkv = self.qkv(self.ln_1(x), 2).reshape(batch, length, 3, self.heads, -1)
        q, k, v = F.separate(qkv.transpose(2, 0, 3, 1, 4))
        if cache is not None:
            known = cache[:, :, :, : start + length]
            known[0, :, :, start:], known[1, :, :, start:] = k.array, v.array
            k, v = known
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=not start)
        x = x + F.dropout(self.mix(mixed.transpose(0, 2, 1, 3).reshape(x.shape), 2), self.dropout)
        h = F.gelu(self.up(self.ln_2(x), 2), approximate=True)
        return x + F.dropout(self.down(h, 2), self.dropout)


class GPT2(kusari.Chain):
    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__()
        self.settings, width = settings, settings["n_embd"]
        with self.init_scope():
            self.tokens = L.EmbedID(settings["vocab_size"], width, initialW=0)
            self.places = L.EmbedID(settings["n_positions"], width, initialW=0)
            self.blocks = kusari.ChainList(*(Block(settings) for _ in range(settings["n_layer"])))
            self.ln_f = L.LayerNormalization(width, settings["layer_norm_epsilon"])
        self.cleargrads()

    def forward(self, ids: Any, cache: Any = None, start: int = 0) -> kusari.Variable:
        """The logits (batch, length, words) after each of ``ids`` (batch, length).

        A ``cache`` has the keys and values of the ``start`` tokens before, and gains those of
        ``ids``, which are the whole prompt or one more token. Only the last logits are computed.
        """
        h = self.tokens(ids) + self.places.W[start : start + ids.shape[1]]
        h = F.dropout(h, self.settings["embd_pdrop"])
        for i, block in enumerate(self.blocks):
            h = block(h, None if cache is None else cache[i], start)
        return F.linear(self.ln_f(h if cache is None else h[:, -1:]), self.tokens.W, None, 2)

    def tensors(self) -> published.Tensors:
        """Its arrays under the published names. The file's matrices are transposed."""
        tensors = published.Tensors()
        tensors.add_layer("transformer.wte", self.tokens.W.array)
        tensors.add_layer("transformer.wpe", self.places.W.array)
        norms, linears = {"ln_f": self.ln_f}, {}
        for i, block in enumerate(self.blocks):
            norms |= {f"h.{i}.ln_1": block.ln_1, f"h.{i}.ln_2": block.ln_2}
            linears |= {f"h.{i}.attn.c_attn": block.qkv, f"h.{i}.attn.c_proj": block.mix}
            linears |= {f"h.{i}.mlp.c_fc": block.up, f"h.{i}.mlp.c_proj": block.down}
        for name, norm in norms.items():
            tensors.add_layer(f"transformer.{name}", norm.gamma.array, norm.beta.array)
        for name, linear in linears.items():
            tensors.add_layer(f"transformer.{name}", linear.W.array.T, linear.b.array)
        return tensors


def load(source: str = DEFAULT) -> GPT2:
    model = GPT2(published.settings(source))
    model.tensors().load(source)
    return model


def choose(logits: Any, temperature: float, top: int = 40) -> int:
    """Sample one of the ``top`` likeliest tokens; at temperature 0, take the likeliest."""
    if not temperature:
        return int(logits.argmax())
    best = numpy.argpartition(-logits, min(top, len(logits) - 1))[:top]
    return int(best[(logits[best] / temperature + numpy.random.gumbel(size=len(best))).argmax()])


def generate(model: GPT2, prompt: list[int], temperature: float) -> Iterator[int]:
    """The tokens that follow, until the model's context is full."""
    layers, heads, room, width = map(
        model.settings.get, ("n_layer", "n_head", "n_positions", "n_embd")
    )
    cache = model.xp.empty((layers, 2, 1, heads, room, width // heads), numpy.float32)
    start, ids = 0, prompt
    while start + len(ids) <= room:
        with kusari.using_config("train", False), kusari.no_backprop_mode():
            logits = model(model.device.send(numpy.array([ids])), cache, start).array
        start, ids = start + len(ids), [choose(kusari.backend.to_host(logits)[0, 0], temperature)]
        yield ids[0]


def tune(model: GPT2, ids: list[int], steps: int, rate: float, batch: int = 2) -> Iterator[float]:
    """Train on random passages of 128 tokens at most, and yield each step's loss."""
    length = min(128, len(ids) - 1, model.settings["n_positions"])
    passages = numpy.lib.stride_tricks.sliding_window_view(numpy.array(ids), length + 1)
    optimizer = kusari.optimizers.Adam(rate).setup(model)
    optimizer.add_hook(kusari.optimizer_hooks.GradientClipping(1))
    for _ in range(steps):
        text = model.device.send(passages[numpy.random.randint(len(passages), size=batch)])
        model.cleargrads()
        logits = model(text[:, :-1]).reshape(batch * length, -1)
        loss = F.softmax_cross_entropy(logits, text[:, 1:].ravel())
        loss.backward()
        optimizer.update()
        yield loss.item()


def save(model: GPT2, source: str, folder: Path) -> None:
    """Write a folder in the published form."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("config.json", "tokenizer.json"):
        (folder / name).write_bytes(published.find(source, name).read_bytes())
    kusari.serializers.save_safetensors(folder / "model.safetensors", model.tensors())


def main() -> None:
    parser = argparse.ArgumentParser(description="Generate text with GPT-2, or fine-tune it first.")
    parser.add_argument("prompt", nargs="?", default="")
    parser.add_argument("--model", default=DEFAULT, help="a name on the hub, or a folder")
    parser.add_argument("--tokens", type=int, default=50, help="how many to generate at most")
    parser.add_argument("--temperature", type=float, default=0.8, help="0 takes the likeliest")
    parser.add_argument("--tune", type=Path, metavar="FILE", help="UTF-8 text to fine-tune on")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--rate", type=float, default=5e-5, help="Adam's learning rate")
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="where the model is written")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="@numpy")
    args = parser.parse_args()
    if min(args.tokens, args.temperature, args.steps, args.rate) < 0:
        parser.error("--tokens, --temperature, --steps and --rate cannot be negative")
    try:
        import tokenizers
    except ImportError:
        parser.error("the tokenizer is missing: pip install 'tokenizers<1'")

    kusari.seed(args.seed)
    tokenizer = tokenizers.Tokenizer.from_file(str(published.find(args.model, "tokenizer.json")))
    model = load(args.model).to_device(args.device)
    end, room = model.settings["eos_token_id"], model.settings["n_positions"]
    prompt = tokenizer.encode(args.prompt).ids or [end]
    if len(prompt) > room:
        parser.error(f"expected a prompt of at most {room} tokens, got {len(prompt)}")
    if args.tune:
        try:
            ids = tokenizer.encode(args.tune.read_text("utf-8-sig")).ids
        except (OSError, UnicodeError) as error:
            parser.error(f"cannot read {args.tune}: {error}")
        if len(ids) < 2:
            parser.error(f"{args.tune} has fewer than two tokens")
        for step, loss in enumerate(tune(model, ids, args.steps, args.rate), 1):
            print(f"step {step}: loss {loss:.3f}", flush=True)
    if args.save:
        save(model, args.model, args.save)
    tokens = itertools.takewhile(end.__ne__, generate(model, prompt, args.temperature))
    print(args.prompt + tokenizer.decode(list(itertools.islice(tokens, args.tokens))))


if __name__ == "__main__":
    main()
