"""Config validation that needs the user's classes and the CUDA device."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

from rltui.agents.features_extractor import FeaturesExtractor
from rltui.agents.registry import load_agent_class
from rltui.config.schema import Config
from rltui.config.validation import build_config, parse_algorithm
from rltui.envs.factory import EnvFactory
from rltui.training.cuda_check import check_cuda_device


def build_validated_config(values: Mapping[str, Any]) -> Config:
    """Build a config from `values`, validated against the user's classes and this host's devices."""
    config = build_config(
        values, plugin_declarations=load_agent_class(parse_algorithm(values["agent.algorithm"])).Settings
    )
    if config.agent.features_extractor_class:
        factory = EnvFactory(config.env)
        with closing(factory.make()) as env:
            FeaturesExtractor(config.agent, factory.read_layout(env).observations)
    if config.run.device.startswith("cuda"):
        check_cuda_device(config.run.device)
    return config
