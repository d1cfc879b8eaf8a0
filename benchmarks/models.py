"""The models, fetched or exported on first use, and their inputs."""

from __future__ import annotations

import multiprocessing
import os
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import platformdirs

Feeds = dict[str, np.ndarray]


def minilm() -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def resnet50() -> Path:
    from huggingface_hub import snapshot_download

    folder = Path(platformdirs.user_cache_dir("tensormill-benchmarks")) / "resnet-50"
    if not folder.exists():
        source = snapshot_download(
            "microsoft/resnet-50", allow_patterns=["*.json", "*.safetensors"]
        )
        # In a process of its own, so that PyTorch's threads are gone when the timing starts.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(_export_classifier, source, folder).result()
    return folder / "model.onnx"


def _export_classifier(source: str, folder: Path) -> None:
    import torch
    from transformers import AutoModelForImageClassification

    classifier = AutoModelForImageClassification.from_pretrained(source).eval()
    folder.parent.mkdir(parents=True, exist_ok=True)
    partial = Path(tempfile.mkdtemp(dir=folder.parent))
    example = (torch.zeros(1, 3, 224, 224),)
    names = {"input_names": ["pixel_values"], "output_names": ["logits"]}
    torch.onnx.export(classifier, example, partial / "model.onnx", verbose=False, **names)
    os.rename(partial, folder)


def tokens(batch: int, length: int, padded: bool = False) -> Feeds:
    """With `padded`, each row ends in masked padding, and more of it than the row before."""
    ids = np.random.default_rng(length).integers(1000, 30000, (batch, length))
    kept = np.maximum(length - (np.arange(batch) + 1) * -(-length // 5) * padded, 1)
    mask = (np.arange(length) < kept[:, None]).astype("int64")
    return {"input_ids": ids * mask, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def image() -> Feeds:
    return {"pixel_values": np.random.default_rng(0).standard_normal((1, 3, 224, 224), "float32")}


@dataclass(frozen=True)
class Case:
    path: Callable[[], Path]
    feeds: Callable[[], Feeds]


CASES = {
    "minilm": Case(minilm, lambda: tokens(1, 128)),
    "resnet50": Case(resnet50, image),
}
