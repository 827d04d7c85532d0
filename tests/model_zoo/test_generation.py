"""Generation, against loops in Python that run the whole sequence for every token."""

import copy
import functools
import itertools

import numpy as onp
import pytest

import minigluon as mx
from minigluon import debug, nn, np, npx
from minigluon.gluon.model_zoo import text

from onnx_support import runtime
from support import assert_close, reimported

SIZES = {"vocab_size": 11, "units": 16, "num_layers": 2, "num_heads": 4, "max_length": 20}
PROMPTS = [[1, 2, 3, 4], [7], [5, 9]]


@functools.cache
def model(name):
    net = (
        text.gpt2(**SIZES, tied=False)
        if name == "gpt2"
        else text.llama(**SIZES, hidden_size=8, num_kv_heads=2, tied=False)
    )
    rng = onp.random.default_rng(1)
    for path, param in net.collect_params().items():
        param.set_data(rng.normal(path.endswith("gamma"), 0.3, param.shape))
    return net


def log_probabilities(net, tokens):
    return npx.log_softmax(net(np.array([tokens], "int32")))[0].asnumpy()


def greedy(net, prompt, count, ends=()):
    new = []
    while len(new) < count and not set(new) & set(ends):
        new.append(int(log_probabilities(net, prompt + new)[-1].argmax()))
    return new


@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_greedy_batches_and_streams_give_each_prompts_own_tokens(name):
    net = model(name)
    end = greedy(net, PROMPTS[0], 3)[-1]
    expected = [greedy(net, prompt, 8, [end]) for prompt in PROMPTS]
    assert len({len(row) for row in expected}) > 1
    assert net.generate(PROMPTS, 8, eos_token=end) == expected
    steps = list(net.stream(PROMPTS, 8, eos_token=end))
    assert steps == [list(step) for step in itertools.zip_longest(*expected)]


def test_one_graph_serves_all_prompts_and_counts_and_sees_new_weights():
    net = copy.deepcopy(model("gpt2"))
    generator = text.Generator(net)
    generator.hybridize()
    for length, count in [(2, 3), (3, 5), (9, 4), (4, 16)]:
        prompt = [*range(length)]
        found = generator(np.array([prompt], "int32"), None, count)
        assert found.tolist() == [greedy(model("gpt2"), prompt, count)]
    assert len(debug.retraces(generator).rows) == 2
    with pytest.raises(ValueError, match=r"21 tokens is too long.*at most 20"):
        generator(np.array([prompt], "int32"), None, 17)
    net.output.weight.data()[:] = 0
    assert generator(np.array([prompt], "int32"), None, 4).tolist() == [[0] * 4]


def test_a_generator_exports_with_its_loop(tmp_path):
    net = model("llama")
    generator = text.Generator(copy.deepcopy(net), 5)
    example = np.array([[1, 2, 0], [3, 4, 5]], "int32")
    tokens = np.array([[1, 2, 3, 4], [7, 0, 0, 0], [0, 0, 5, 9]], "int32")  # padded on either side
    expected = [greedy(net, prompt, 5) for prompt in PROMPTS]
    imported = reimported(generator, tmp_path, example, example > 0)
    assert imported(tokens, tokens > 0).tolist() == expected
    file = tmp_path / "generator.onnx"
    mx.onnx.export_block(generator, file, example, example > 0, dynamic=[("n", "t")] * 2)
    assert runtime(file)(tokens.asnumpy(), tokens.asnumpy() > 0)[0].tolist() == expected


@pytest.mark.parametrize(
    "options", [{"temperature": 2}, {"top_k": 3}, {"top_p": 0.7, "temperature": 1.5}]
)
def test_draws_follow_the_filtered_distribution(options):
    net = model("gpt2")
    shares = onp.exp(log_probabilities(net, [3])[-1] / options.get("temperature", 1))
    order = onp.argsort(-shares)
    enough = onp.searchsorted(shares[order].cumsum() / shares.sum(), options.get("top_p", 2)) + 1
    shares[order[options.get("top_k", enough) :]] = 0
    drawn = text.Generator(net, 1, **options)(np.full((4000, 1), 3, "int32")).asnumpy()
    found = onp.bincount(drawn[:, 0], minlength=11) / 4000
    assert_close(found, shares / shares.sum(), 0.03)
    assert not found[shares == 0].any()


def test_a_seed_gives_the_same_draws_whole_and_streamed():
    net, results = model("gpt2"), []
    for run in (net.generate, net.stream):
        mx.random.seed(5)
        results.append(list(run([3, 1], 12, top_k=5, top_p=0.99)))
    assert results[0] == results[1] != net.generate([3, 1], 12, top_k=5, top_p=0.99)


@pytest.mark.parametrize("penalty", [0, 2])
def test_beam_search_keeps_the_best_sequences_of_each_step(penalty):
    net, end = model("gpt2"), greedy(model("gpt2"), PROMPTS[0], 2)[-1]

    def search(prompt):
        beams = [(0, [])]
        for _ in range(5):
            longer = [beam for beam in beams if end in beam[1]]
            for score, new in (beam for beam in beams if end not in beam[1]):
                gains = log_probabilities(net, prompt + new)[-1]
                longer += [(score + gain, [*new, token]) for token, gain in enumerate(gains)]
            beams = sorted(longer, reverse=True)[:3]
        return max(beams, key=lambda beam: beam[0] / len(beam[1]) ** penalty)[1]

    found = net.generate(PROMPTS, 5, num_beams=3, eos_token=end, length_penalty=penalty)
    assert found == [*map(search, PROMPTS)] != [greedy(net, x, 5, [end]) for x in PROMPTS]


@pytest.mark.parametrize("options", [{}, {"top_k": 3, "top_p": 0.9}])
def test_generation_never_returns_to_numpy(options):
    net = model("llama")
    net.generate([1, 2], 3, **options)
    with debug.profile() as profile:
        net.generate([1, 2], 3, **options)
    assert "gemm" in str(profile)
    assert "NumPy" not in str(profile)


def test_padding_changes_no_logits():
    net, tokens = model("llama"), np.array([[0, 0, 5, 9], [5, 9, 0, 0]], "int32")
    padded, alone = net(tokens, tokens > 0), net(tokens[:1, 2:])[0]
    assert_close(padded[0, 2:], alone)
    assert_close(padded[1, :2], alone)


class Forgetful(text.LanguageModel):
    def __init__(self):
        super().__init__(vocab_size=4, num_layers=1, max_length=9)
        self.words = nn.Embedding(4, 4)

    def logits(self, tokens, mask, positions, caches):
        return self.words(tokens)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda net: net.generate("hello"), "tokenizer's integer ids"),
        (lambda net: net.generate(np.array([1.5])), "tokenizer's integer ids"),
        (lambda net: net.generate([[1], []]), "one or more token ids"),
        (lambda net: net.generate([1, 11]), "expected 0 to 10"),
        (lambda net: net.generate([1], 0), "max_new_tokens is 0"),
        (lambda net: net.generate([1], top_p=0), "top_p is 0"),
        (lambda net: net.generate([1], eos_token=11), "ids below 11"),
        (lambda net: net.generate([1], num_beams=2, top_k=2), "draws nothing"),
        (lambda net: net.stream([1], num_beams=2), "cannot stream"),
    ],
)
def test_bad_arguments_are_explained(call, message):
    with pytest.raises(mx.MXNetError, match=message):
        call(model("gpt2"))


def test_a_model_that_ignores_its_caches_is_refused():
    net = Forgetful()
    net.initialize()
    with pytest.raises(ValueError, match="left a cache empty"):
        net.generate([1], 2)
