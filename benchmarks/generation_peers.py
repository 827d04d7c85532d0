"""The contenders of generation.py that run in the peers' Python.

ONNX Runtime runs Transformers' model as PyTorch exports it, with its cache as inputs and outputs.
"""

import os
import sys

import numpy as onp
import onnxruntime
import torch
import transformers
from generation import serve_generation
from turns import serve


def load(repository, **options):
    model = transformers.AutoModelForCausalLM.from_pretrained(
        repository, dtype=torch.float32, **options
    )
    model.generation_config.eos_token_id = None
    return model.eval().requires_grad_(False)


def pytorch(repository, count):
    model = load(repository)

    @torch.inference_mode()
    def generate(prompt):
        tokens = torch.tensor([prompt])
        options = {"attention_mask": torch.ones_like(tokens), "do_sample": False}
        return model.generate(tokens, max_new_tokens=int(count), **options)[
            0, len(prompt) :
        ].tolist()

    serve_generation(generate)


class Step(torch.nn.Module):
    """From tokens and the cache to the last token's logits and the longer cache."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, tokens, positions, bias, *past):
        cache = transformers.DynamicCache()
        for number, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys[:, :, :0], values[:, :, :0], number)
            cache.layers[number].keys, cache.layers[number].values = keys, values
        options = {"position_ids": positions, "attention_mask": bias, "past_key_values": cache}
        logits = self.model(tokens, logits_to_keep=1, **options).logits
        return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))


def export(repository, file):
    model, tokens = load(repository, attn_implementation="eager"), torch.tensor([[1, 2, 3]])
    past = [x for layer in model(tokens).past_key_values.layers for x in (layer.keys, layer.values)]
    axes = {"tokens": {1: "new"}, "positions": {1: "new"}, "bias": {2: "new", 3: "all"}}
    axes |= {f"past{number}": {2: "old"} for number in range(len(past))}
    inputs = tokens[:, :2], torch.tensor([[3, 4]]), torch.zeros(1, 1, 2, 5), *past
    torch.onnx.export(
        Step(model).eval(), inputs, file, input_names=[*axes], dynamic_axes=axes, dynamo=False
    )


def onnxruntime_(file, count):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
    session = onnxruntime.InferenceSession(file, options)
    inputs = session.get_inputs()

    def generate(prompt):
        past = [onp.zeros((*x.shape[:2], 0, x.shape[3]), "f") for x in inputs[3:]]
        tokens, new, seen = prompt, [], 0
        for _ in range(int(count)):
            positions = onp.arange(seen, seen := seen + len(tokens))
            bias = onp.where(onp.arange(seen) <= positions[:, None], 0, -1e30).astype("f")
            arrays = onp.array([tokens]), positions[None], bias[None, None], *past
            logits, *past = session.run(
                None, {x.name: a for x, a in zip(inputs, arrays, strict=True)}
            )
            tokens = [int(logits.argmax())]
            new += tokens
        return new

    serve_generation(generate)


def sum_(size):
    serve(torch.ones(int(size) // 4).sum)


if __name__ == "__main__":
    jobs = {"export": export, "pytorch": pytorch, "onnxruntime": onnxruntime_, "sum": sum_}
    jobs[sys.argv[1]](*sys.argv[2:])
