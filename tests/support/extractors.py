"""Features extractors with Stable-Baselines3's interface."""

import gymnasium as gym
import torch
from torch import nn


class BaseExtractor(nn.Module):
    def __init__(self, observation_space, features_dim):
        super().__init__()
        self._observation_space, self._features_dim = observation_space, features_dim

    @property
    def features_dim(self):
        return self._features_dim


def list_leaves(structure):
    if isinstance(structure, dict | gym.spaces.Dict):
        structure = tuple(structure.values())
    is_nested = isinstance(structure, tuple | gym.spaces.Tuple)
    return [leaf for item in structure for leaf in list_leaves(item)] if is_nested else [structure]


class LinearExtractor(BaseExtractor):
    """Accepts any space."""

    def __init__(self, observation_space, features_dim=16):
        super().__init__(observation_space, features_dim)
        self.linear = nn.Linear(gym.spaces.flatdim(observation_space), features_dim)

    def forward(self, observations):
        columns = [leaf.reshape(leaf.shape[0], -1) for leaf in list_leaves(observations)]
        return self.linear(torch.cat(columns, dim=1)).tanh()


class CapturedExtractor(LinearExtractor):
    capture = True


class RecordingExtractor(LinearExtractor):
    def forward(self, observations):
        self.last_observations = observations
        return super().forward(observations)


class BatchNormCNN(BaseExtractor):
    """Takes its sizes from the space, as Stable-Baselines3's examples do."""

    def __init__(self, observation_space, kernel_size=(3, 3)):
        assert isinstance(kernel_size, tuple)
        super().__init__(observation_space, 8)
        cnn = nn.Sequential(
            nn.Conv2d(observation_space.shape[0], 4, kernel_size), nn.BatchNorm2d(4), nn.Flatten()
        )
        size = cnn(torch.as_tensor(observation_space.sample()[None]).float()).shape[1]
        self.layers = nn.Sequential(cnn, nn.Linear(size, 8), nn.BatchNorm1d(8), nn.Dropout(0.1))

    def forward(self, observations):
        return self.layers(observations)


class RebindingExtractor(LinearExtractor):
    def forward(self, observations):
        self.linear.weight.data = self.linear.weight.data.clone()
        return super().forward(observations)


class WrongSizeExtractor(LinearExtractor):
    features_dim = 5


class NoSizeExtractor(nn.Flatten):
    def __init__(self, observation_space):
        super().__init__()
