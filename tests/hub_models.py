"""Tiny Hugging Face detectors with random weights, saved as `save_pretrained` saves real ones."""

import string

import torch
import transformers as hf

LABELS = {0: "N/A", 1: "person", 2: "car", 3: "N/A", 4: "kite"}
_TRANSFORMER = {
    "d_model": 32,
    "num_queries": 12,
    **{f"{part}_ffn_dim": 16 for part in ("encoder", "decoder")},
    **{f"{part}_attention_heads": 2 for part in ("encoder", "decoder")},
    "encoder_layers": 1,
    "decoder_layers": 2,
}
_ENCODER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
_ENCODER["num_attention_heads"] = 2
_RESNET = {"embedding_size": 4, "hidden_sizes": [4, 8, 8, 16], "depths": [1] * 4}
_EDGES = {"shortest_edge": 64, "longest_edge": 128}


def _detr():
    backbone = hf.ResNetConfig(**_RESNET, out_features=["stage4"])
    config = hf.DetrConfig(backbone_config=backbone, id2label=LABELS, init_std=0.3, **_TRANSFORMER)
    return hf.DetrForObjectDetection(config), hf.DetrImageProcessor(size=_EDGES)


def _rt_detr():
    backbone = hf.RTDetrResNetConfig(**_RESNET, out_indices=[2, 3, 4])
    config = hf.RTDetrConfig(
        backbone_config=backbone,
        id2label=LABELS,
        encoder_in_channels=[8, 8, 16],
        encoder_hidden_dim=32,
        decoder_in_channels=[32] * 3,
        **_TRANSFORMER,
    )
    processor = hf.RTDetrImageProcessor(size={"height": 64, "width": 64})
    return hf.RTDetrForObjectDetection(config), processor


def _owl(prefix):
    letters = [*string.ascii_lowercase, *(f"{x}</w>" for x in string.ascii_lowercase)]
    words = ["!", *letters, "<|startoftext|>", "<|endoftext|>"]
    tokenizer = hf.CLIPTokenizer(
        vocab={word: n for n, word in enumerate(words)},
        merges=[],
        pad_token="!",
        model_max_length=24,
    )
    text = {"vocab_size": len(words), "max_position_embeddings": 24, **_ENCODER}
    text |= {"bos_token_id": len(words) - 2, "eos_token_id": len(words) - 1}
    vision = {"image_size": 64, "patch_size": 16, **_ENCODER}
    config = getattr(hf, f"{prefix}Config")(
        text_config=text, vision_config=vision, projection_dim=16
    )
    model = getattr(hf, f"{prefix}ForObjectDetection")(config)
    for name, parameter in model.named_parameters():
        if "_head." in name:
            torch.nn.init.normal_(parameter, std=0.2)
    pictures = getattr(hf, f"{prefix}ImageProcessor")(size={"height": 64, "width": 64})
    return model, getattr(hf, f"{prefix}Processor")(pictures, tokenizer)


def _grounding_dino():
    words = ["[PAD]", *(f"[unused{n}]" for n in range(1100))]
    # Its attention masks look for these very ids.
    for number, word in {
        100: "[UNK]",
        101: "[CLS]",
        102: "[SEP]",
        103: "[MASK]",
        1012: ".",
    }.items():
        words[number] = word
    words += ["person", "car", "traffic", "light"]
    config = hf.GroundingDinoConfig(
        backbone_config=hf.SwinConfig(
            embed_dim=8, depths=[1] * 3, num_heads=[1] * 3, window_size=2, out_indices=[2, 3]
        ),
        text_config=hf.BertConfig(vocab_size=len(words), **_ENCODER),
        num_feature_levels=2,
        max_text_len=16,
        **_TRANSFORMER,
    )
    tokenizer = hf.BertTokenizer(vocab={word: n for n, word in enumerate(words)})
    processor = hf.GroundingDinoProcessor(hf.GroundingDinoImageProcessor(size=_EDGES), tokenizer)
    model = hf.GroundingDinoForObjectDetection(config)
    model.model.decoder.layer_norm.weight.data.mul_(0.1)  # or every score is 0 or 1
    return model, processor


BUILDERS = {
    "detr": _detr,
    "rt_detr": _rt_detr,
    "owlvit": lambda: _owl("OwlViT"),
    "owlv2": lambda: _owl("Owlv2"),
    "grounding_dino": _grounding_dino,
}


def save_hub_model(family, folder):
    torch.manual_seed(0)
    for part in BUILDERS[family]():
        part.save_pretrained(folder)
    return folder
