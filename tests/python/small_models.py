"""Real architectures of transformers, at a size that builds in milliseconds."""

import torch
import transformers


def llama(**settings):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 8, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=50, num_hidden_layers=2, **sizes, **settings)
    return transformers.LlamaForCausalLM(config).eval()
