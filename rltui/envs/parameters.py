"""The parameters of an env's constructor, as plain data that can be read without importing Gymnasium."""

from typing import Any

from rltui.utils.models import JsonModel


class EnvParameter(JsonModel):
    name: str
    annotation: str = ""
    is_required: bool = False
    # The default in its stored form. None also if a preset cannot store it.
    default: Any = None
    # Describes a default that is not None and that a preset cannot store, such as a function.
    default_description: str = ""
    # Whether the default or the annotation is a tuple, a list, an array or a dict.
    is_container: bool = False


class EnvSignature(JsonModel):
    constructor_name: str
    parameters: list[EnvParameter]
    # Whether the constructor has **kwargs, or a signature that cannot be read.
    accepts_other_arguments: bool = False
    # Whether these are the parameters of ALE's preprocessing vector env.
    has_atari_preprocessing: bool = False
