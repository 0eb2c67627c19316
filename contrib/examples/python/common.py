"""The command line, model and data of the three examples."""

import argparse
from pathlib import Path

import torch
import transformers


def parse_arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("text", type=Path, help="a text file to learn from")
    parser.add_argument("output", type=Path, help="a folder for checkpoints and the final model")
    parser.add_argument("--model", default="distilbert/distilgpt2", help='"tiny" needs no download')
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--length", type=int, default=128, help="tokens in a sample")
    parser.add_argument("--lr", type=float, default=5e-5)
    return parser.parse_args()


def load(args):
    """Gives the model, and the text cut into samples."""
    transformers.set_seed(0)
    if args.model == "tiny":
        size = {"n_embd": 32, "n_layer": 1, "n_head": 2, "n_positions": args.length}
        config = transformers.GPT2Config(vocab_size=256, bos_token_id=0, eos_token_id=0, **size)
        model = transformers.GPT2LMHeadModel(config)
        tokens = list(args.text.read_bytes())
    else:
        model = transformers.AutoModelForCausalLM.from_pretrained(args.model)
        tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
        tokens = tokenizer.encode(args.text.read_text(), verbose=False)
    rows = torch.tensor(tokens).unfold(0, args.length, args.length)
    return model.train(), [{"input_ids": row, "labels": row} for row in rows]
