"""A round of ERN+LRM in PyTorch, starting from the product's own parameters."""

import math
from typing import Any

import numpy as np
import torch
from flax.traverse_util import flatten_dict
from torch.nn import functional as F

from felis_jax.nets.ern import HEAD_SCALE, LOCAL_MEAN_SHARE, STAGES
from felis_jax.nets.ops.pool import GRID
from felis_jax.parts.hedged import HedgeState
from felis_jax.parts.training import Training

__all__ = ["TorchRound", "torch_layout"]

Tensor = Any


def torch_layout(params: Any) -> dict[str, np.ndarray]:
    """Parameters by name, with kernels as `[out, in, k, k]`."""
    flat = {name: np.array(x) for name, x in flatten_dict(params, sep="/").items()}
    return {name: x.transpose(3, 2, 0, 1) if x.ndim == 4 else x for name, x in flat.items()}


class TorchRound:
    """One seed's model. Calling it predicts and learns in place, and never waits for the device."""

    def __init__(self, state: HedgeState, device: str, channels_last: bool, compiled: bool) -> None:
        self._format = torch.channels_last if channels_last else torch.contiguous_format
        self.params = {
            name: self._placed(torch.tensor(x, device=device)).requires_grad_()
            for name, x in torch_layout(state.params).items()
        }
        self.alpha = torch.tensor(np.asarray(state.alpha), device=device)
        self._training = Training()
        width, classes = (len(self.params[n]) for n in ("blocks_0/Conv_0/kernel", "heads_0/bias"))
        self._scale = HEAD_SCALE * self._training.head_gain(classes) / math.sqrt(width)
        self._objective = torch.compile(self._loss, dynamic=False) if compiled else self._loss

    def _placed(self, x: Tensor) -> Tensor:
        return x.contiguous(memory_format=self._format) if x.ndim == 4 else x

    def _layer(self, x: Tensor, conv: str, norm: str, stride: int = 1) -> Tensor:
        kernel, scale, bias = (
            self.params[name] for name in (f"{conv}/kernel", f"{norm}/scale", f"{norm}/bias")
        )
        x = F.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        return F.batch_norm(x, None, None, scale, bias, training=True)

    def _block(self, x: Tensor, name: str, stride: int) -> Tensor:
        y = F.relu_(self._layer(x, f"{name}/Conv_0", f"{name}/Norm_0", stride))
        y = self._layer(y, f"{name}/Conv_1", f"{name}/Norm_1")
        if f"{name}/shortcut/kernel" in self.params:
            x = self._layer(x, f"{name}/shortcut", f"{name}/shortcut_norm", stride)
        return F.relu_(x + y)

    def _head(self, x: Tensor, name: str) -> Tensor:
        if x.shape[-1] > GRID:
            x = F.max_pool2d(x, x.shape[-1] // GRID)
        x = x.permute(0, 2, 3, 1).flatten()
        kernel, bias = self.params[f"{name}/kernel"], self.params[f"{name}/bias"]
        return torch.addmv(bias, kernel, F.layer_norm(x, x.shape), alpha=self._scale)

    def _loss(self, image: Tensor, label: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        pixels = (image.permute(2, 0, 1)[None] / 255 - 0.5) / 0.25
        local_mean = F.avg_pool2d(F.pad(pixels, (1, 1, 1, 1), mode="replicate"), 3, 1)
        maps = [self._placed(3 * (pixels - LOCAL_MEAN_SHARE * local_mean))]
        for level, (_, stride) in enumerate(STAGES):
            maps.append(self._block(maps[-1], f"blocks_{level}", stride))
        logits = torch.stack([self._head(x, f"heads_{i}") for i, x in enumerate(maps[1:])])
        losses = F.cross_entropy(logits, label.expand(len(logits)), reduction="none")
        decoded = F.conv2d(maps[1], self.params["decoder/kernel"], padding=1)
        probs = self.alpha @ logits.detach().softmax(1)
        return self.alpha @ losses + F.mse_loss(decoded, pixels), losses.detach(), probs

    def __call__(self, image: Tensor, label: Tensor) -> Tensor:
        """The prediction for a uint8 `[H, W, C]` image."""
        params, training = list(self.params.values()), self._training
        total, losses, probs = self._objective(image, label)
        grads = torch.autograd.grad(total, params)
        with torch.no_grad():
            torch._foreach_add_(params, grads, alpha=-training.learning_rate)
            alpha = (self.alpha * training.beta**losses).clamp_(training.smoothing / len(losses))
            self.alpha.copy_(alpha / alpha.sum())
        return probs
