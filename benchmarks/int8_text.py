"""What quantization costs text models in quality, and what it gains them in speed.

`python benchmarks/int8_text.py [REPOSITORY...] [--forms FORM...] [--tokens N] [--rounds N]`

The text is Python's own manual, of which calibration and the test read different topics. A pass
reads one topic's first tokens; generation continues a prompt of 16 by as many. `--rounds 0` skips
the timing. It needs `huggingface-hub` and `tokenizers`.
"""

import argparse
import functools
from pydoc_data.topics import topics

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from turns import timed

from minigluon import np, npx
from minigluon.model_zoo import hub, text
from minigluon.quantization import quantize_net, quantize_weights

MODELS = (
    *("distilbert/distilgpt2", "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"),
    *("google-bert/bert-base-uncased", "sentence-transformers/all-MiniLM-L6-v2"),
)
FORMS = {
    "int8": lambda net, data: quantize_net(net, calib_data=data, calib_mode="naive"),
    "8-bit": lambda net, data: quantize_weights(net),
    "4-bit": lambda net, data: quantize_weights(net, 4),
    "4-bit-calibrated": lambda net, data: quantize_weights(net, 4, calib_data=data),
}


def load(repository):
    kind = hub.read_config(repository, None, {})[1]["model_type"]
    net = text.bert_base(repository).encoder if kind == "bert" else getattr(text, kind)(repository)
    net.hybridize()
    return net


def batches_for(repository, tokens, count):
    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json")).compile()
    pages = [page.split() for _, page in sorted(topics.items())]
    prose = [" ".join(words[10:300]) for words in pages if len(words) > 300]
    return [np.array([tokenizer.encode(page).ids[:tokens]], "int32") for page in prose[:count]]


def perplexity(block, batches):
    losses = [-npx.pick(npx.log_softmax(block(x)[:, :-1]), x[:, 1:]) for x in batches]
    return float(np.exp(np.concatenate(losses, 1).mean()))


def cosine(block, net, batches):
    a, b = (np.concatenate([each(x) for x in batches], 1) for each in (block, net))
    return float(((a * b).sum(-1) / np.sqrt((a * a).sum(-1) * (b * b).sum(-1))).mean())


def speedup(ours, theirs, rounds):
    """The ratio of the best times, in turns. The first turn compiles."""
    turns = [(timed(theirs), timed(ours)) for _ in range(rounds + 1)][1:]
    slow, fast = map(min, zip(*turns, strict=True))
    return slow / fast


def report(repository, options):
    net, batches = load(repository), batches_for(repository, options.tokens, 2 * options.topics)
    calibration, test = batches[::2], batches[1::2]
    before = perplexity(net, test) if isinstance(net, text.LanguageModel) else None
    print(repository + (f", perplexity {before:.2f}" if before else ""))
    for name in options.forms:
        block = FORMS[name](net, calibration)
        if before:
            line = f"perplexity {perplexity(block, test) / before - 1:+7.2%}"
        else:
            line = f"cosine {cosine(block, net, test):.4f}"
        if options.rounds:
            passes = (functools.partial(each, test[0]) for each in (block, net))
            line += f"  a pass {speedup(*passes, options.rounds):5.2f}×"
        if options.rounds and isinstance(block, text.LanguageModel):
            arguments = test[0][0, :16].tolist(), options.tokens
            calls = (functools.partial(x.generate, *arguments, eos_token=()) for x in (block, net))
            line += f"  generation {speedup(*calls, options.rounds):5.2f}×"
        print(f"  {name:<18}{line}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("repositories", nargs="*", default=MODELS)
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=FORMS)
    for name, default in {"tokens": 96, "topics": 12, "rounds": 5}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    for repository in options.repositories:
        report(repository, options)


if __name__ == "__main__":
    main()
