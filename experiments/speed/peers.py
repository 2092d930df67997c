"""The PyTorch contenders, each checked against the product before it is timed."""

import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch

from experiments.speed.timing import Contender
from experiments.speed.torch_round import TorchRound, torch_layout
from felis_jax import Learner

__all__ = ["onn_peer", "starting_state", "torch_peers", "update_error"]


def starting_state(learner: Learner) -> Any:
    """A state whose heads are not zero, so that the first round already moves every block."""
    state, rng = jax.jit(learner.init)(jax.random.key(0)), np.random.default_rng(0)
    noisy = jax.tree.map(lambda p: np.float32(p + rng.normal(0, 0.01, p.shape)), state.params)
    return state._replace(params=noisy)


def update_error(learner: Learner, image: np.ndarray, label: int) -> Callable[[TorchRound], float]:
    """A function that runs a fresh peer for a round, and gives its largest relative error.

    One round, because rounding flips a few ReLUs and later rounds amplify that.
    """
    start = starting_state(learner)
    state, info = jax.jit(learner.step)(start, image, label)
    before, after = torch_layout(start.params), torch_layout(state.params)

    def error(peer: TorchRound) -> float:
        place, norm = peer.alpha.device, np.linalg.norm
        probs = peer(torch.tensor(image, device=place), torch.tensor(label, device=place))
        triples: list[Any] = [(probs, info.probs, 0), (peer.alpha, state.alpha, start.alpha)]
        triples += [(peer.params[name], after[name], before[name]) for name in after]
        errors = [norm(a.detach().cpu().numpy() - b) / norm(b - c) for a, b, c in triples]
        return float(np.max(errors))

    return error


def _in_turn(models: list[TorchRound], images: Any, labels: Any) -> Callable[[], Any]:
    def run() -> None:
        for model, its_images, its_labels in zip(models, images, labels, strict=True):
            for image, label in zip(its_images, its_labels, strict=True):
                model(image, label)

    return run


def _graphed(models: list[TorchRound], images: Any, labels: Any) -> Callable[[], Any]:
    """One CUDA graph for a round of all seeds, with a stream for each."""
    image, label = images[:, 0].clone(), labels[:, 0].clone()
    streams = [torch.cuda.Stream() for _ in models]

    def one_round() -> list[Any]:
        main, probs = torch.cuda.current_stream(), []
        for seed, (model, stream) in enumerate(zip(models, streams, strict=True)):
            stream.wait_stream(main)
            with torch.cuda.stream(stream):
                probs.append(model(image[seed], label[seed]))
        for stream in streams:
            main.wait_stream(stream)
        return probs

    for _ in range(3):
        one_round()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        probs = one_round()

    def run() -> Any:
        for t in range(labels.shape[1]):
            image.copy_(images[:, t])
            label.copy_(labels[:, t])
            graph.replay()
        torch.cuda.synchronize()
        return probs, one_round  # keeps alive the tensors that the graph refers to

    return run


def torch_peers(
    learner: Learner, images: np.ndarray, labels: np.ndarray, eager_only: bool
) -> dict[str, Contender]:
    """Eager and compiled. On a CPU in both memory formats; on a GPU with TF32 in a CUDA graph."""
    gpu = jax.default_backend() == "gpu"
    device, tolerance = ("cuda", 0.2) if gpu else ("cpu", 0.05)  # both sides use TF32 on a GPU
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True
    torch.backends.cudnn.benchmark = True
    torch.compiler.reset()
    error = update_error(learner, images[0, 0], int(labels[0, 0]))
    start, peers = starting_state(learner), {}
    stream = torch.tensor(images, device=device), torch.tensor(labels, device=device).long()
    for compiled in (False,) if eager_only else (False, True):
        for last in (True,) if gpu else (True, False):
            name = "torch compiled" if compiled else "torch eager"
            if last:
                name += ", channels-last"
            clock = time.perf_counter()
            if not (found := error(TorchRound(start, device, last, compiled))) < tolerance:
                raise RuntimeError(f"{name} computes another update: relative error {found:.3f}")
            print(f"{name} matches, to a relative error of {found:.1e}", file=sys.stderr)
            models = [TorchRound(start, device, last, compiled) for _ in labels]
            run = (_graphed if gpu else _in_turn)(models, *stream)
            if gpu:
                name += ", CUDA graph"
            peers[name] = Contender(run, labels.size, time.perf_counter() - clock)
    return peers


def onn_peer(images: np.ndarray, labels: np.ndarray) -> Contender:
    """The `onn` package's hedged MLP at ODL's size: predict, then learn."""
    from onn.OnlineNeuralNetwork import ONN

    rows = (images[0].reshape(labels.shape[1], 1, -1) / np.float32(255) - 0.5) / 0.25
    model = ONN(rows.shape[-1], 8, 100, 10, s=0.08, use_cuda=jax.default_backend() == "gpu")

    def run() -> None:
        for row, label in zip(rows, labels[0], strict=True):
            model.predict(row)
            model.partial_fit(row, np.array([label], np.int64), show_loss=False)

    return Contender(run, len(rows))
