"""A PyTorch model that the Python API is given as an object, with no `model.yaml`."""

import pickle
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cabinbench.core.errors import InputError
from cabinbench.core.hashes import hash_json
from cabinbench.core.model.description import ModelDescription
from cabinbench.core.model.source_section import SourceFiles
from cabinbench.core.settings import validate
from cabinbench.core.user_code import hash_code, running_user_code

if TYPE_CHECKING:
    from torch import nn


class _ModuleDescription(ModelDescription):
    source: SourceFiles = SourceFiles.model_construct()  # it names no file


class Model:
    """A `torch.nn.Module`, described by the keys of `model.yaml` other than `source`.

        Model(module, labels=["calm", "fight"], alarm="fight",
              clip={"frames": 16, "height": 112, "width": 112}, input={"layout": "NCTHW"})

    `name` defaults to the name of the module's class. Each call of the API copies the module with
    the weights that it has then, and never changes the module itself.
    """

    def __init__(self, module: "nn.Module", /, **keys: Any) -> None:
        name = type(getattr(module, "_orig_mod", module)).__name__  # inside `torch.compile`
        where = f"Model({name})"
        if not hasattr(module, "named_modules") or isinstance(module, type):
            raise InputError(f"{where}: give a torch.nn.Module, built and with its weights loaded")
        if "source" in keys:
            raise InputError(f"{where}: the module is the source; leave out 'source'")
        self.module = module
        self.description: ModelDescription = validate(
            _ModuleDescription, _plain({"name": name, **keys}), where=where
        )
        self.description._path = Path(where)

    def hash_code(self) -> str:
        """A hash of what the module is besides its weights: its classes' code and its settings."""
        from torch import nn

        layers, torchs_own = list(self.module.modules()), vars(nn.Module())
        own = {type(layer) for layer in layers if not type(layer).__module__.startswith("torch.")}
        settings = [
            [key, hash_code(value) if callable(value) else repr(_plain(value))]
            for layer in layers
            for key, value in vars(layer).items()
            if key not in torchs_own
        ]
        return hash_json([repr(self.module), settings, sorted(map(hash_code, own))])

    def __repr__(self) -> str:
        return str(self.description.path)

    def __getstate__(self) -> tuple[ModelDescription, list[str], bytes]:
        """The module travels as a copy on the CPU, with the code of the user's own classes, since
        a worker can't import those of a notebook or a test.
        """
        import cloudpickle

        from cabinbench.models.factory import copy_module

        module = copy_module(self.module, self)
        homes = {type(layer).__module__ for layer in module.modules()}
        with ExitStack() as registered, running_user_code(f"{self}: pickling it for the workers"):
            for home in homes - cloudpickle.list_registry_pickle_by_value():
                if _is_users_own(home):
                    cloudpickle.register_pickle_by_value(sys.modules[home])
                    registered.callback(cloudpickle.unregister_pickle_by_value, sys.modules[home])
            return self.description, sys.path, cloudpickle.dumps(module)

    def __setstate__(self, state: tuple[ModelDescription, list[str], bytes]) -> None:
        self.description, folders, module = state
        sys.path += [folder for folder in folders if folder not in sys.path]  # for its imports
        with running_user_code(f"{self}: loading it in a worker"):
            self.module = pickle.loads(module)


ModelLike = str | Path | Model
"""The path of a `model.yaml` or a bundle, or a model in memory."""


def _is_users_own(module_name: str) -> bool:
    file = getattr(sys.modules.get(module_name), "__file__", None)
    if file is None or module_name.partition(".")[0] in ("torch", "cabinbench"):
        return False
    return {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)


def _plain(value: object) -> object:
    """Turn arrays and tensors into lists, and paths into text, as a YAML file has them."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        return value.tolist()
    return str(value) if isinstance(value, Path) else value
