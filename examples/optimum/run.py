"""Runs an encoder and a generating decoder through optimum, on ONNX Runtime and then on passmgr."""

import argparse
import tempfile

import torch
from optimum.onnxruntime import ORTModelForCausalLM, ORTModelForFeatureExtraction
from transformers import AutoTokenizer

import passmgr


def on_passmgr(model, engines, **settings):
    """Return the same optimum model on a session of passmgr's. This is all that changes."""
    session = passmgr.InferenceSession(model.path, engines=engines)
    for part in session.get_provider_graph_assignment_info():
        print(f"  {part.ep_name}: {len(part.get_nodes())} nodes")
    return type(model)(config=model.config, session=session, **settings)


def embed(engines):
    name = "Xenova/all-MiniLM-L6-v2"
    print(name)
    texts = ["The cat sat on the mat.", "A kitten rests on a rug.", "Interest rates rose."]
    inputs = AutoTokenizer.from_pretrained(name)(texts, padding=True, return_tensors="pt")
    theirs = ORTModelForFeatureExtraction.from_pretrained(
        name, subfolder="onnx", file_name="model.onnx"
    )
    ours = on_passmgr(theirs, engines)
    expected, found = (model(**inputs).last_hidden_state for model in (theirs, ours))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    print(f"The embeddings are the same (largest difference {(found - expected).abs().max():.1e}).")


def generate(name, engines, prompt, folder):
    print(name)
    tokenizer = AutoTokenizer.from_pretrained(name)
    inputs = tokenizer(prompt, return_tensors="pt")
    ORTModelForCausalLM.from_pretrained(name, export=True).save_pretrained(folder)
    theirs = ORTModelForCausalLM.from_pretrained(folder)
    ours = on_passmgr(theirs, engines, generation_config=theirs.generation_config)
    greedy = {"max_new_tokens": 16, "do_sample": False, "pad_token_id": tokenizer.eos_token_id}
    expected = theirs.generate(**inputs, **greedy)
    for ours.use_io_binding in (False, True):
        found = ours.generate(**inputs, **greedy)
        torch.testing.assert_close(found, expected)
    print(f"  {tokenizer.decode(found[0])!r}")
    print("The tokens are the same, with and without an IOBinding.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The capital of France is")
    parser.add_argument("--decoder", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--engine", action="append", help="by default ascend-sim, then cpu")
    arguments = parser.parse_args()
    engines = arguments.engine or ["ascend-sim", "cpu"]
    embed(engines)
    with tempfile.TemporaryDirectory() as folder:
        generate(arguments.decoder, engines, arguments.prompt, folder)
