"""The models, fetched or exported on first use, and their inputs."""

from __future__ import annotations

import multiprocessing
import os
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from benchmarks.engines import Feeds


def tokens(batch: int, length: int, padded: bool = False) -> Feeds:
    """With `padded`, each row ends in masked padding, and more of it than the row before."""
    ids = np.random.default_rng(length).integers(1000, 30000, (batch, length))
    kept = np.maximum(length - (np.arange(batch) + 1) * -(-length // 5) * padded, 1)
    mask = (np.arange(length) < kept[:, None]).astype("int64")
    return {"input_ids": ids * mask, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def image(batch: int = 1) -> Feeds:
    shape = batch, 3, 224, 224
    return {"pixel_values": np.random.default_rng(0).standard_normal(shape, "float32")}


def _sentence() -> Feeds:
    return tokens(1, 128)


def _untyped_sentence() -> Feeds:
    return {name: array for name, array in _sentence().items() if name != "token_type_ids"}


def _waveform() -> Feeds:
    return {"waveform": np.random.default_rng(0).standard_normal((1, 1, 64_000), "float32")}


@dataclass(frozen=True)
class Published:
    """An ONNX file on the Hugging Face hub."""

    repository: str
    feeds: Callable[[], Feeds]

    def path(self) -> Path:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(self.repository, "onnx/model.onnx"))


@dataclass(frozen=True)
class Exported:
    """A network that `torch.onnx.export` writes, with the shapes of `feeds`, into the cache."""

    folder_name: str
    network: Callable[[], Any]
    feeds: Callable[[], Feeds]
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def folder(self) -> Path:
        return Path(platformdirs.user_cache_dir("tensormill-benchmarks")) / self.folder_name

    def path(self) -> Path:
        if not self.folder.exists():
            # In a process of its own, so that PyTorch's threads are gone when the timing starts.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                pool.submit(self.export).result()
        return self.folder / "model.onnx"

    def export(self) -> None:
        from benchmarks import networks

        self.folder.parent.mkdir(parents=True, exist_ok=True)
        unfinished = Path(tempfile.mkdtemp(dir=self.folder.parent))
        networks.export(self.network, self.feeds(), unfinished / "model.onnx", **self.options)
        os.rename(unfinished, self.folder)


def _build(function: str, *args: Any, **settings: Any) -> Any:
    from benchmarks import networks  # imports PyTorch

    return getattr(networks, function)(*args, **settings)


def network(function: str, *args: Any, **settings: Any) -> Callable[[], Any]:
    return partial(_build, function, *args, **settings)


_pretrained = partial(network, "pretrained")
_configured = partial(network, "configured")


def _classifier(family: str, **settings: Any) -> Callable[[], Any]:
    return _configured(f"{family}ForImageClassification", num_labels=1000, **settings)


EAGER = {"attn_implementation": "eager"}
LEGACY = {"dynamo": False, "opset_version": 17}

_bert = _pretrained("BertModel", "google-bert/bert-base-uncased", add_pooling_layer=False)
_vit = _pretrained("ViTForImageClassification", "google/vit-base-patch16-224")
_resnet18 = _classifier(
    "ResNet", layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512]
)
_resnet50 = _pretrained("ResNetForImageClassification", "microsoft/resnet-50")
_mobilenet = _classifier("MobileNetV2")

HEADLINE: dict[str, Published | Exported] = {
    "minilm": Published("Xenova/all-MiniLM-L6-v2", _sentence),
    "bert": Exported("bert-base", _bert, _sentence),
    "vit": Exported("vit-base", _vit, image),
    "resnet18": Exported("resnet-18", _resnet18, image),
    "resnet50": Exported("resnet-50", _resnet50, image),
    "mobilenetv2": Exported("mobilenet-v2", _mobilenet, image),
}

_short_bert = _configured("BertModel", num_hidden_layers=2, **EAGER)
_gpt2 = _configured("GPT2Model", n_layer=4, use_cache=False, **EAGER)
_deit = _classifier("ViT", hidden_size=384, num_attention_heads=6, intermediate_size=1536, **EAGER)
_regnet = _classifier(
    "RegNet", depths=[1, 3, 8, 2], hidden_sizes=[64, 128, 320, 768], groups_width=16
)

# Not in the headline: they show whether the compiler's rules are general.
OTHERS: dict[str, Published | Exported] = {
    "bert_legacy": Exported("bert-2", _short_bert, _sentence, {**LEGACY, "opset_version": 14}),
    "distilbert": Exported("distilbert", _configured("DistilBertModel"), _untyped_sentence, LEGACY),
    "gpt2": Exported("gpt2-4", _gpt2, _untyped_sentence),
    "deit": Exported("deit-small", _deit, image, LEGACY),
    "swin": Exported("swin-8", _classifier("Swin", depths=[2] * 4, **EAGER), image),
    "convnext": Exported("convnext-tiny", _classifier("ConvNext"), image),
    "efficientnet": Exported("efficientnet-b0", network("efficientnet"), image, LEGACY),
    "regnet": Exported("regnet-y-800mf", _regnet, image, LEGACY),
    "vgg": Exported("vgg-11", network("vgg"), image, LEGACY),
    "densenet": Exported("densenet", network("densenet"), image, LEGACY),
    "conv1d": Exported("conv1d", network("conv1d"), _waveform, LEGACY),
}
_minilm = _configured(
    "BertModel",
    hidden_size=384,
    num_hidden_layers=6,
    num_attention_heads=12,
    intermediate_size=1536,
)
_seeded_resnet50 = _classifier("ResNet")

CASES = {
    **HEADLINE,
    **OTHERS,
    "resnet50_batch8": Exported("resnet-50-batch-8", _resnet50, partial(image, 8)),
    # With seeded weights, for a machine that cannot reach the hub.
    "minilm_seeded": Exported("minilm-seeded", _minilm, _sentence),
    "bert_seeded": Exported("bert-seeded", _configured("BertModel"), _sentence),
    "resnet50_seeded": Exported("resnet-50-seeded", _seeded_resnet50, image),
    "unet": Exported("unet", network("unet"), image),  # needs ConvTranspose
}

minilm = HEADLINE["minilm"].path
resnet50 = HEADLINE["resnet50"].path
