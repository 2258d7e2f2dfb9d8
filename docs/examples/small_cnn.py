import torch
from torch import nn


class SmallCNN(nn.Module):
    def __init__(self, observation_space, features_dim=64):
        super().__init__()
        self.features_dim = features_dim
        cnn = nn.Sequential(nn.Conv2d(observation_space.shape[0], 16, 3), nn.ReLU(), nn.Flatten())
        size = cnn(torch.zeros(1, *observation_space.shape)).shape[1]
        self.layers = nn.Sequential(cnn, nn.Linear(size, features_dim), nn.ReLU())

    def forward(self, observations):
        return self.layers(observations)
