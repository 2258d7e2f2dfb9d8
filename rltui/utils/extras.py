"""Checks for optional dependencies, and builds the commands that install them."""

import json
import shlex
import sys
import sysconfig
from importlib import metadata
from importlib.util import find_spec
from urllib.parse import unquote, urlparse

from rltui.errors import InputError


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Raise InputError unless all `modules` are installed. Does not import them."""
    if not all(map(find_spec, modules)):
        raise InputError(format_missing_extra_message(extra, purpose))


def format_missing_extra_message(extra: str, purpose: str) -> str:
    if extra == "box2d":
        requirement, command = "Box2D, which pip compiles with g++", _build_box2d_command()
    else:
        requirement, command = f"the {extra} extra", build_install_command(extra)
    return f"{purpose} needs {requirement}. Install it with:\n  {command}"


def _build_box2d_command() -> str:
    """Box2D has no wheel. pip's isolated build cannot run the swig package, which must also be on PATH."""
    install = shlex.join([sys.executable, "-m", "pip", "install"])
    path = f'PATH={shlex.quote(sysconfig.get_path("scripts"))}:"$PATH"'
    return f"{install} 'swig==4.*' setuptools && {path} {install} --no-build-isolation box2d-py"


def build_install_command(extra: str) -> str:
    """rltui is not on PyPI, so the command uses this installation's source (PEP 610)."""
    origin = json.loads(metadata.distribution("rltui").read_text("direct_url.json") or "{}")
    url = origin.get("url")
    if url is None:
        target = [f"rltui[{extra}]"]
    elif vcs := origin.get("vcs_info"):
        target = [f"rltui[{extra}] @ {vcs['vcs']}+{url}@{vcs['commit_id']}"]
    elif origin.get("dir_info", {}).get("editable"):
        target = ["-e", f"{unquote(urlparse(url).path)}[{extra}]"]
    else:
        target = [f"rltui[{extra}] @ {url}"]
    return shlex.join([sys.executable, "-m", "pip", "install", *target])
