"""Chat with SmolLM2-135M-Instruct (Apache 2.0), which answers a token at a time.

Each line of the input is a message. With a message as an argument, it answers that and stops.
"""

import argparse
import sys
import time
from pathlib import Path

import _llama
import huggingface_hub
import safetensors
import tokenizers

import kroton as kt

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ["config.json", "model.safetensors", "tokenizer.json"]
SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
START, END = "<|im_start|>", "<|im_end|>"
CHUNK = 128  # The most tokens that are read at once.


def in_four_bits(model):
    """The embedding keeps 8, since it also scores every token."""
    kt.nn.quantize(model.embedding)
    return kt.nn.quantize(model, bits=4)


WEIGHTS = {  # However they are held, all else is float32.
    "float32": lambda model: model,
    "bfloat16": lambda model: kt.nn.convert(model, "bfloat16"),
    "int8": kt.nn.quantize,
    "int4": in_four_bits,
}


def sampler(temperature, top_k, top_p, seed):
    """A function that draws from the fewest of the `top_k` tokens with `top_p` of their mass."""
    logits = kt.vector("logits")
    best, tokens = kt.topk(logits, kt.minimum(top_k, logits.shape[0]))
    chances = kt.softmax(best / temperature)
    chances = kt.where(kt.cumsum(chances) - chances < top_p, chances, 0)
    return kt.function([logits], tokens[kt.RandomStream(seed).categorical(chances)])


class Chat:
    """A conversation in ChatML. Its tokens are read once, and then lie in the model's caches."""

    def __init__(self, model, tokenizer, sample, capacity):
        self.read, self.tokenizer, self.sample = model.reader(capacity), tokenizer, sample
        self.capacity, self.length = capacity, 0
        self.unread = f"{START}system\n{SYSTEM}{END}\n"
        self.seconds = []  # For each token of the latest answer.

    def _advance(self, tokens):
        for first in range(0, len(tokens), CHUNK):
            chunk = tokens[first : first + CHUNK]
            if self.length + len(chunk) > self.capacity:
                sys.exit(f"\nthe conversation is longer than --context, {self.capacity} tokens")
            logits = self.read(chunk, self.length)
            self.length += len(chunk)
        return logits

    def answer(self, message, most_tokens):
        """The pieces of the answer's text, as they are made."""
        prompt = f"{self.unread}{START}user\n{message}{END}\n{START}assistant\n"
        logits = self._advance(self.tokenizer.encode(prompt, add_special_tokens=False).ids)
        self.unread, self.seconds, stream = f"{END}\n", [], self.tokenizer.decode_stream()
        for _ in range(most_tokens):
            start, token = time.perf_counter(), int(self.sample(logits))
            if token == self.tokenizer.token_to_id(END):
                return
            logits = self._advance([token])
            self.seconds.append(time.perf_counter() - start)
            yield stream.step(token) or ""  # A character may take several tokens.


def download():
    try:
        return Path(huggingface_hub.snapshot_download(REPOSITORY, allow_patterns=FILES))
    except Exception as error:  # Their classes depend on the hub's choice of HTTP library.
        sys.exit(f"cannot download {REPOSITORY}: {error}\nGive --model a folder with its files.")


def load(folder, weights="float32"):
    """The model and its tokenizer."""
    try:
        tokenizer = tokenizers.Tokenizer.from_file(folder / "tokenizer.json")
        return WEIGHTS[weights](_llama.load(folder)), tokenizer.compile()
    except (OSError, KeyError, ValueError, safetensors.SafetensorError) as error:
        sys.exit(f"cannot load the model in {folder}: {error}")


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("message", nargs="?")
    parser.add_argument("--model", type=Path, help=f"a folder with {', '.join(FILES)} (the hub's)")
    parser.add_argument("--weights", choices=WEIGHTS, default="float32", help="(float32)")
    parser.add_argument("--temperature", type=float, default=0.5, help="of the sampling (0.5)")
    parser.add_argument("--top-k", type=int, default=50, help="1 takes the likeliest token (50)")
    parser.add_argument("--top-p", type=float, default=0.9, help="the mass to draw from (0.9)")
    parser.add_argument("--tokens", type=int, default=256, help="the most in an answer (256)")
    parser.add_argument("--context", type=int, default=8192, help="the most in all (8192)")
    parser.add_argument("--seed", type=int, help="for the same answers again")
    given = parser.parse_args()
    for name in "temperature", "top_k", "top_p", "tokens", "context":
        if not getattr(given, name) > 0:
            parser.error(f"--{name.replace('_', '-')} must be positive")
    return given


def main():
    given = arguments()
    sample = sampler(given.temperature, given.top_k, given.top_p, given.seed)
    chat = Chat(*load(given.model or download(), given.weights), sample, given.context)
    if given.message is None and sys.stdin.isatty():
        print("Type a message. Ctrl-D ends the chat.")
    for message in sys.stdin if given.message is None else [given.message]:
        for piece in chat.answer(message.strip(), given.tokens):
            print(piece, end="", flush=True)
        print(flush=True)
        if steady := chat.seconds[1:]:  # The first token may wait for the compiler.
            print(f"[{len(steady) / sum(steady):.0f} tokens a second]", file=sys.stderr)


if __name__ == "__main__":
    main()
