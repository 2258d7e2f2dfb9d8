"""The networks that the algorithms are built from."""

import itertools
import math
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rltui.agents.features_extractor import FeaturesExtractor
from rltui.agents.optimizer import set_learning_rate_scale
from rltui.agents.preprocessing import Inputs, Preprocessor
from rltui.config.agent_settings import AgentSettings
from rltui.envs.info import IMAGE_FEATURE_COUNT

# CNN layers have a fan-in of thousands, so an MLP's learning rate causes dead ReLUs within a few
# steps. With this factor, and a layer norm on its features, one default learning rate serves both.
CNN_LEARNING_RATE_SCALE = 0.1
IMAGE_CHUNK_SIZE = 256

_HIDDEN_GAIN = math.sqrt(2)
# With no bias, every ReLU would be dead for an observation that is constant, and so is normalized to 0.
_HIDDEN_BIAS = 0.05
# Channels, kernel size, stride and padding. The first is the network of Mnih et al. (2015).
_LARGE_CNN = ((32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0))
_MEDIUM_CNN = ((16, 4, 2, 1), (32, 3, 2, 1))
_SMALL_CNN = ((16, 3, 1, 1), (32, 3, 2, 1))
_MIN_LARGE_IMAGE_SIDE = 36
# bfloat16 halves the time of the large CNN's passes on a CPU that supports it. In a smaller batch, casting
# the weights costs as much as it saves.
_MIN_CPU_BFLOAT16_BATCH_SIZE = 32


class Tanh(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        # On a CPU, torch's sigmoid is up to four times as fast as its tanh, which offsets the extra kernels.
        if self.training and x.is_cpu and x.numel() >= 8192:
            return 2 * torch.sigmoid(2 * x) - 1
        return torch.tanh(x)


_ACTIVATIONS: dict[str, type[nn.Module]] = {
    "relu": nn.ReLU,
    "tanh": Tanh,
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "leaky_relu": nn.LeakyReLU,
}


class EnsembleLinear(nn.Module):
    """Independent linear layers in one batched product: [batch, inputs] -> [ensemble, batch, outputs].

    The input may also have a first axis with an entry for each layer.
    """

    def __init__(self, layers: Sequence[nn.Linear]) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.stack([layer.weight.detach().T for layer in layers]))
        self.bias = nn.Parameter(torch.stack([layer.bias.detach()[None] for layer in layers]))

    def forward(self, x: Tensor) -> Tensor:
        if self.weight.shape[2] == 1:
            # On a CPU, a batched product with one column takes three times as long.
            return (x * self.weight.mT).sum(2, keepdim=True) + self.bias
        return torch.baddbmm(self.bias, x.expand(len(self.weight), -1, -1), self.weight)


class MLP(nn.Module):
    """`sizes` are those of the input, the hidden layers and the output.

    `output_gain` scales the last layer's orthogonal weights. At 0, every output starts at zero. With
    `ensemble_size`, it is that many independent networks, and its output has a first axis of that length.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        settings: AgentSettings,
        output_gain: float,
        *,
        ensemble_size: int | None = None,
        has_layer_norm: bool = False,
    ) -> None:
        super().__init__()
        self.activation, self.has_layer_norm = _ACTIVATIONS[settings.activation_fn](), has_layer_norm
        members = [
            _build_linear_layers(sizes, output_gain, ortho_init=settings.ortho_init)
            for _ in range(ensemble_size or 1)
        ]
        self.layers = nn.ModuleList(
            map(EnsembleLinear, zip(*members, strict=True)) if ensemble_size else members[0]
        )

    def forward(self, x: Tensor) -> Tensor:
        *hidden_layers, output_layer = self.layers
        for layer in hidden_layers:
            x = layer(x)
            x = F.layer_norm(x, x.shape[-1:]) if self.has_layer_norm else x
            x = self.activation(x)
        return output_layer(x)

    @property
    def output_bias(self) -> Tensor:
        return self.layers[-1].get_parameter("bias")


class Encoder(nn.Module):
    """Concatenates the vector input with the CNN features of each image, into `output_size` features."""

    def __init__(
        self, vector_size: int, image_shapes: Sequence[tuple[int, int, int]] = (), *, ortho_init: bool = True
    ) -> None:
        super().__init__()
        self.cnns = nn.ModuleList(_build_cnn(*shape, ortho_init=ortho_init) for shape in image_shapes)
        self.output_size = vector_size + IMAGE_FEATURE_COUNT * len(self.cnns)

    def forward(self, inputs: Inputs) -> Tensor:
        if not self.cnns:
            return inputs.vector
        features = []
        for cnn, images in zip(self.cnns, inputs.images, strict=True):
            # A captured step must not reuse the weights that an earlier one has cast.
            with (
                torch.autocast(images.device.type, torch.bfloat16, cache_enabled=False)
                if self._should_use_bfloat16(images)
                else nullcontext()
            ):
                features.append(cnn(images).float())
        return torch.cat([inputs.vector, *features], dim=1)

    def _should_use_bfloat16(self, images: Tensor) -> bool:
        if images.is_cuda:
            return torch.cuda.get_device_capability(images.device) >= (8, 0)
        return (
            self.training
            and images.is_cpu
            and len(images) >= _MIN_CPU_BFLOAT16_BATCH_SIZE
            and min(images.shape[2:]) >= _MIN_LARGE_IMAGE_SIDE
            and torch.cpu.get_capabilities().get("avx512_bf16", False)
        )


class Network(nn.Module):
    """An encoder and an MLP, with the hidden layers that `settings.net_arch` gives for `role`.

    The MLP may take `extra_input_size` more inputs, such as an action, and receives `mlp_options`.
    """

    def __init__(
        self,
        preprocessor: Preprocessor,
        output_size: int,
        settings: AgentSettings,
        role: Literal["pi", "vf"],
        *,
        output_gain: float,
        extra_input_size: int = 0,
        encoder: Encoder | None = None,
        **mlp_options: Any,
    ) -> None:
        super().__init__()
        self.encoder = encoder or build_encoder(preprocessor, settings)
        sizes = [self.encoder.output_size + extra_input_size, *settings.get_layer_sizes(role), output_size]
        # Initialized on the CPU and then moved, so that a seed gives the same weights on any device.
        self.head = MLP(sizes, settings, output_gain, **mlp_options).to(preprocessor.device)

    def forward(self, inputs: Inputs, extra_inputs: Tensor | None = None) -> Tensor:
        features = self.encoder(inputs)
        return self.head(features if extra_inputs is None else torch.cat([features, extra_inputs], dim=1))


def build_encoder(preprocessor: Preprocessor, settings: AgentSettings) -> Encoder | FeaturesExtractor:
    encoder = (
        FeaturesExtractor(settings, preprocessor.layout)
        if settings.features_extractor_class
        else Encoder(preprocessor.vector_size, preprocessor.image_shapes, ortho_init=settings.ortho_init)
    ).to(preprocessor.device)
    if preprocessor.image_shapes:
        set_learning_rate_scale(encoder.parameters(), CNN_LEARNING_RATE_SCALE)
    return encoder


def encode_in_chunks(encoder: nn.Module, inputs: Inputs) -> Tensor:
    """Without gradients, encode images a few at a time: a rollout's activations might not fit in memory."""
    if not inputs.pixels or torch.is_grad_enabled() or not encoder.training:
        return encoder(inputs)
    starts = range(0, len(inputs.vector), IMAGE_CHUNK_SIZE)
    return torch.cat([encoder(inputs.take(slice(start, start + IMAGE_CHUNK_SIZE))) for start in starts])


def _build_linear_layers(sizes: Sequence[int], output_gain: float, *, ortho_init: bool) -> list[nn.Linear]:
    layers = [nn.Linear(*pair) for pair in itertools.pairwise(sizes)]
    if ortho_init:
        for layer in layers[:-1]:
            _initialize_layer(layer, _HIDDEN_GAIN, _HIDDEN_BIAS)
    # On-policy algorithms rely on an initial policy that ignores its input.
    if ortho_init or output_gain == 0:
        _initialize_layer(layers[-1], output_gain, 0.0)
    return layers


def _build_cnn(channels: int, height: int, width: int, *, ortho_init: bool) -> nn.Sequential:
    side = min(height, width)
    convolutions = _LARGE_CNN if side >= _MIN_LARGE_IMAGE_SIDE else _MEDIUM_CNN if side > 12 else _SMALL_CNN
    layers: list[nn.Module] = []
    for output_channels, kernel_size, stride, padding in convolutions:
        layers += [nn.Conv2d(channels, output_channels, kernel_size, stride, padding), nn.ReLU(inplace=True)]
        channels = output_channels
        height, width = ((length + 2 * padding - kernel_size) // stride + 1 for length in (height, width))
    linear = nn.Linear(channels * height * width, IMAGE_FEATURE_COUNT)
    layers += [nn.Flatten(), linear, nn.LayerNorm(IMAGE_FEATURE_COUNT), nn.ReLU(inplace=True)]
    for layer in layers:
        if ortho_init and isinstance(layer, nn.Conv2d | nn.Linear):
            _initialize_layer(layer, _HIDDEN_GAIN, _HIDDEN_BIAS)
    return nn.Sequential(*layers)


def _initialize_layer(layer: nn.Module, gain: float, bias: float) -> None:
    nn.init.orthogonal_(layer.get_parameter("weight"), gain)
    nn.init.constant_(layer.get_parameter("bias"), bias)
