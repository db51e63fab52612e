"""Tiny random models of each family, saved as transformers saves any."""

import json

import torch

LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXY'"  # no Z

_WAVE = {
    "hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 48,
    "conv_dim": 7 * [16], "num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2,
    "vocab_size": len(LETTERS) + 3, "initializer_range": 0.3,
}  # fmt: skip
_LARGE = {"do_stable_layer_norm": True, "feat_extract_norm": "layer", "conv_bias": True}
FAMILIES = {
    "wav2vec2": ("Wav2Vec2", {}),
    "xls-r": ("Wav2Vec2", _LARGE),
    "mms": ("Wav2Vec2", _LARGE | {"adapter_attn_dim": 4}),
    "hubert": ("Hubert", {"feat_proj_layer_norm": False}),
    "wavlm": ("WavLM", {}),
    "wavlm-large": ("WavLM", _LARGE),
}


def save_ctc_model(folder, family):
    import transformers

    name, changes = FAMILIES[family]
    torch.manual_seed(0)
    config = getattr(transformers, f"{name}Config")(**_WAVE, **changes)
    model = getattr(transformers, f"{name}ForCTC")(config).eval()
    model.save_pretrained(folder)
    tokens = {token: n for n, token in enumerate(["<unk>", *LETTERS[::-1], "|", "<pad>"])}
    nested = family == "mms"
    (folder / "vocab.json").write_text(json.dumps({"eng": tokens} if nested else tokens))
    (folder / "tokenizer_config.json").write_text(
        json.dumps({"target_lang": "eng"} if nested else {})
    )
    return model, list(tokens)
