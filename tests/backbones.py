"""Tiny random DINOv2s in the published files' layout, so that tests need no network."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

WIDTH, PATCH, GRID = 24, 14, 5


def _layers(blocks, swiglu):
    """Each linear layer's outputs and inputs, and each normalisation's width."""
    mlp = {"fc1": (2 * WIDTH, WIDTH), "fc2": (WIDTH, 2 * WIDTH)}
    if swiglu:
        mlp = {"weights_in": (64, WIDTH), "weights_out": (WIDTH, 32)}
    attention = ("attention.query", "attention.key", "attention.value", "output.dense")
    block = {"norm1": (WIDTH,), "norm2": (WIDTH,)}
    block |= {f"attention.{name}": (WIDTH, WIDTH) for name in attention}
    block |= {f"mlp.{name}": shape for name, shape in mlp.items()}
    layers = {f"encoder.layer.{i}.{name}": s for i in range(blocks) for name, s in block.items()}
    projection = (WIDTH, 3, PATCH, PATCH)
    return layers | {"layernorm": (WIDTH,), "embeddings.patch_embeddings.projection": projection}


def write_backbone(folder, seed=0, blocks=2, registers=0, swiglu=False):
    """Write config.json and model.safetensors. Another seed gives another digest."""
    normal = np.random.default_rng(seed).normal
    arrays = {
        "embeddings.cls_token": normal(0, 0.1, (1, 1, WIDTH)),
        "embeddings.mask_token": np.zeros((1, WIDTH)),
        "embeddings.position_embeddings": normal(0, 0.1, (1, 1 + GRID**2, WIDTH)),
    }
    for name, shape in _layers(blocks, swiglu).items():
        mean, deviation = (1, 0.1) if len(shape) == 1 else (0, np.prod(shape[1:]) ** -0.5)
        arrays[f"{name}.weight"] = normal(mean, deviation, shape)
        arrays[f"{name}.bias"] = normal(0, 0.1, shape[0])
    for i in range(blocks):
        for j in (1, 2):
            arrays[f"encoder.layer.{i}.layer_scale{j}.lambda1"] = normal(1, 0.1, WIDTH)
    config = {
        "model_type": "dinov2",
        "hidden_size": WIDTH,
        "num_hidden_layers": blocks,
        "num_attention_heads": 2,
        "mlp_ratio": 2,
        "patch_size": PATCH,
        "image_size": GRID * PATCH,
        "use_swiglu_ffn": swiglu,
    }
    if registers:
        arrays["embeddings.register_tokens"] = normal(0, 1, (1, registers, WIDTH))
        config |= {"model_type": "dinov2_with_registers", "num_register_tokens": registers}
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    save_file({k: x.astype(np.float32) for k, x in arrays.items()}, folder / "model.safetensors")
    return str(folder)


@pytest.fixture(scope="session")
def tiny_backbone(tmp_path_factory):
    """The folder of a tiny backbone, as text."""
    return write_backbone(tmp_path_factory.mktemp("backbone"))


@pytest.fixture(scope="session")
def tiny_hub(tmp_path_factory):
    """A cache of the hub in which the default backbone is a tiny one."""
    cache = tmp_path_factory.mktemp("hub")
    model, commit = cache / "models--facebook--dinov2-small", "0" * 40
    write_backbone(model / "snapshots" / commit)
    (model / "refs").mkdir()
    (model / "refs" / "main").write_text(commit)
    return os.fspath(cache)


@pytest.fixture(scope="module")
def tiny_default(tiny_hub):
    """For one module, the default backbone is tiny, here and in the commands that it starts."""
    from huggingface_hub import constants

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(constants, "HF_HUB_CACHE", tiny_hub)
        patch.setattr(constants, "HF_HUB_OFFLINE", True)
        patch.setenv("HF_HUB_CACHE", tiny_hub)
        patch.setenv("HF_HUB_OFFLINE", "1")
        yield
