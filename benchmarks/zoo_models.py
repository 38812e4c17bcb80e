"""The zoo: one model of every torchvision family, and varied transformers from small configs.

`MODELS[name]()` builds `(model, args, kwargs)`, seeded, with random weights and no download.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

Example = tuple[nn.Module, tuple[Any, ...], dict[str, Any]]
MODELS: dict[str, Callable[[], Example]] = {}


def _register(name: str, build: Callable[..., Example], *args: Any, **kwargs: Any) -> None:
    def seeded() -> Example:
        torch.manual_seed(0)
        return build(*args, **kwargs)

    MODELS[name] = seeded


def _vision(name: str, inputs: Callable[[], Any], train: bool = False, **options: Any) -> Example:
    import torchvision

    return torchvision.models.get_model(name, weights=None, **options).train(train), inputs(), {}


def _images(*shape: int, count: int = 1) -> Callable[[], Any]:
    return lambda: tuple(torch.randn(shape) for _ in range(count))


for _name in """alexnet convnext_tiny densenet121 efficientnet_b0 efficientnet_v2_s mnasnet0_5
    mobilenet_v2 mobilenet_v3_small regnet_y_400mf resnet18 resnext50_32x4d shufflenet_v2_x0_5
    squeezenet1_1 swin_t swin_v2_t vgg11_bn wide_resnet50_2""".split():
    _register(_name, _vision, _name, _images(2, 3, 64, 64))
_register("efficientnet_b0 (train)", _vision, "efficientnet_b0", _images(2, 3, 64, 64), train=True)
_register("googlenet", _vision, "googlenet", _images(1, 3, 96, 96), init_weights=False)
_register("inception_v3", _vision, "inception_v3", _images(1, 3, 96, 96), init_weights=False)
_register("maxvit_t", _vision, "maxvit_t", _images(1, 3, 224, 224))
_register("vit_b_32", _vision, "vit_b_32", _images(1, 3, 64, 64), image_size=64)

for _name in ("fcn_resnet50", "deeplabv3_mobilenet_v3_large", "lraspp_mobilenet_v3_large"):
    _register(_name, _vision, _name, _images(1, 3, 64, 64), weights_backbone=None)

_SMALL = {"min_size": 96, "max_size": 96, "num_classes": 3}
_FEW = {**_SMALL, "rpn_post_nms_top_n_test": 10, "box_detections_per_img": 3}
for _name, _options in {
    "fasterrcnn_mobilenet_v3_large_320_fpn": _FEW,
    "maskrcnn_resnet50_fpn": _FEW,
    "keypointrcnn_resnet50_fpn": _FEW,
    "retinanet_resnet50_fpn": _SMALL,
    "fcos_resnet50_fpn": _SMALL,
    "ssd300_vgg16": {"num_classes": 3},
    "ssdlite320_mobilenet_v3_large": {"num_classes": 3},
}.items():
    _register(
        _name, _vision, _name, lambda: ([torch.rand(3, 96, 96)],), weights_backbone=None, **_options
    )

for _name in ("r3d_18", "mc3_18", "r2plus1d_18", "swin3d_t"):
    _register(_name, _vision, _name, _images(1, 3, 4, 32, 32))
_register("s3d", _vision, "s3d", _images(1, 3, 16, 224, 224))
_register("mvit_v2_s", _vision, "mvit_v2_s", _images(1, 3, 16, 224, 224))


def _raft() -> Example:
    model, args, _ = _vision("raft_small", _images(1, 3, 128, 128, count=2))
    return model, args, {"num_flow_updates": 2}


_register("raft_small", _raft)


def _transformer(cls: str, inputs: Callable[[], dict[str, Any]], **settings: Any) -> Example:
    import transformers

    model_class = getattr(transformers, cls)
    return model_class(model_class.config_class(**settings)).eval(), (), inputs()


def _text(masked: bool = True, decoder: bool = False) -> dict[str, Any]:
    inputs = {"input_ids": torch.randint(3, 100, (2, 8))}
    if masked:
        inputs["attention_mask"] = torch.tensor([[1] * 8, [1] * 6 + [0] * 2])
    if decoder:
        inputs["decoder_input_ids"] = torch.randint(3, 100, (2, 5))
    return inputs


def _pixels() -> dict[str, Any]:
    return {"pixel_values": torch.randn(2, 3, 32, 32)}


_BODY = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 64,
}
_TOKENS = {"vocab_size": 100, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_TEXT = _BODY | _TOKENS
_DECODER = _TEXT | {"num_key_value_heads": 2}
_PATCHES = _BODY | {"image_size": 32, "patch_size": 8}
_SEQ2SEQ = _TOKENS | {"d_model": 32}
for _side in ("encoder", "decoder"):
    _SEQ2SEQ |= {f"{_side}_layers": 2, f"{_side}_attention_heads": 4, f"{_side}_ffn_dim": 64}
_GPT = _TOKENS | {"n_embd": 32, "n_layer": 2, "n_head": 4}
_unmasked = functools.partial(_text, masked=False)
_pairs = functools.partial(_text, decoder=True)

for _name, (_cls, _inputs, _settings) in {
    "bert": ("BertForMaskedLM", _text, _TEXT),
    "roberta": ("RobertaForSequenceClassification", _text, _TEXT),
    "albert": ("AlbertModel", _text, _TEXT | {"embedding_size": 16}),
    "distilbert": ("DistilBertModel", _text, _TEXT | {"hidden_dim": 64}),
    "deberta_v2": ("DebertaV2Model", _text, _TEXT | {"relative_attention": True}),
    "modernbert": ("ModernBertModel", _text, _TEXT | {"cls_token_id": 1, "sep_token_id": 2}),
    "gpt2": ("GPT2LMHeadModel", _unmasked, _GPT),
    "gptj": ("GPTJForCausalLM", _text, _GPT | {"rotary_dim": 4}),
    "gpt_neox": ("GPTNeoXForCausalLM", _text, _TEXT),
    "opt": ("OPTForCausalLM", _text, _TEXT | {"ffn_dim": 64, "word_embed_proj_dim": 32}),
    "bloom": ("BloomForCausalLM", _text, _TOKENS | {"hidden_size": 32, "n_layer": 2, "n_head": 4}),
    "llama": ("LlamaForCausalLM", _unmasked, _DECODER),
    "mixtral": ("MixtralForCausalLM", _text, _DECODER | {"num_local_experts": 4}),
    "qwen3": ("Qwen3ForCausalLM", _text, _DECODER | {"head_dim": 8}),
    "gemma2": ("Gemma2ForCausalLM", _text, _DECODER | {"head_dim": 8, "sliding_window": 4}),
    "phi3": ("Phi3ForCausalLM", _text, _DECODER),
    "mamba": (
        "MambaForCausalLM",
        _unmasked,
        _TOKENS | {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4},
    ),
    "t5": (
        "T5ForConditionalGeneration",
        _pairs,
        _TOKENS | {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 4},
    ),
    "bart": ("BartForConditionalGeneration", _pairs, _SEQ2SEQ),
    "whisper": (
        "WhisperForConditionalGeneration",
        lambda: {
            "input_features": torch.randn(2, 8, 32),
            "decoder_input_ids": torch.randint(3, 100, (2, 5)),
        },
        _SEQ2SEQ | {"num_mel_bins": 8, "max_source_positions": 16, "decoder_start_token_id": 1},
    ),
    "wav2vec2": (
        "Wav2Vec2ForCTC",
        lambda: {"input_values": torch.randn(2, 800)},
        _TEXT
        | {"conv_dim": (16, 16), "conv_stride": (5, 4), "conv_kernel": (10, 8)}
        | {"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2},
    ),
    "vit": ("ViTForImageClassification", _pixels, _PATCHES),
    "dinov2": ("Dinov2Model", _pixels, _PATCHES | {"image_size": 64}),
    "segformer": (
        "SegformerForSemanticSegmentation",
        _pixels,
        {"hidden_sizes": [8, 16, 40, 64], "depths": [1, 1, 1, 1], "decoder_hidden_size": 16},
    ),
    "clip": (
        "CLIPModel",
        lambda: _text() | _pixels(),
        {"text_config": _TEXT, "vision_config": _PATCHES, "projection_dim": 16},
    ),
}.items():
    _register(_name, _transformer, _cls, _inputs, **_settings)


def llama_70b(use_cache: bool = True) -> Example:
    """Not part of the zoo: it exists only on the meta device."""
    import transformers

    config = transformers.LlamaConfig(
        hidden_size=8192,
        intermediate_size=28672,
        num_hidden_layers=80,
        num_attention_heads=64,
        num_key_value_heads=8,
        use_cache=use_cache,
    )
    with torch.device("meta"):
        model = transformers.LlamaForCausalLM(config).eval()
        return model, (torch.zeros(1, 128, dtype=torch.int64),), {}
