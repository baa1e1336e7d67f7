"""Making an attack or a defence of a user's own function or class."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, get_args

import numpy as np
from pydantic import ConfigDict, PrivateAttr, create_model

from cabinbench.attacks.base import Access, Attack, Sample
from cabinbench.attacks.configurable import Configurable, UserCode, first_paragraph
from cabinbench.attacks.defences.base import Defence
from cabinbench.core.errors import EngineError, InputError
from cabinbench.core.protocols import Clip
from cabinbench.core.settings import Settings, validate
from cabinbench.core.source_files import hash_source
from cabinbench.core.user_code import hash_code, import_from_file, running_user_code, user_errors

Function = Callable[..., Any]


class FunctionAttack(Attack):
    """`function(clip, rng, **settings)`, which gives the attacked clip."""

    model_config = ConfigDict(extra="allow")
    _function: partial[Clip] = PrivateAttr()

    def describe(self) -> str:
        return first_paragraph(self._function.func)

    def perturb(self, sample: Sample) -> Clip:
        return self._function(sample.clip, sample.rng)

    def __eq__(self, other: object) -> bool:
        is_same_code = isinstance(other, FunctionAttack) and self.user_code == other.user_code
        return is_same_code and self.model_extra == getattr(other, "model_extra", None)

    def __hash__(self) -> int:
        return hash(self.user_code)


class UserDefence(Defence):
    """Runs a user's function or `Defence` on a copy of the clip, and checks what comes back."""

    _function: Function = PrivateAttr()
    _description: str = PrivateAttr()

    def describe(self) -> str:
        return self._description

    def __call__(self, clip: Clip) -> Clip:
        with user_errors("the defence", EngineError):
            defended = np.asarray(self._function(clip.copy()))
        if (defended.dtype, defended.shape) != (clip.dtype, clip.shape):
            raise EngineError(
                f"the defence gave {defended.dtype} of shape {defended.shape}; "
                f"make it return uint8 of shape {clip.shape}"
            )
        return defended


def load_file(file: Path, name: str, where: str) -> tuple[Any, UserCode]:
    if not file.is_file():
        raise InputError(f"{where}: {file}: no such file")
    code = UserCode(name=name, file=file.resolve(), hash=hash_source(file))
    return _imported(code), code


def load_again(code: UserCode) -> Any:
    """For a worker. The file is run only if it is still the same."""
    if not code.file or not code.file.is_file() or hash_source(code.file) != code.hash:
        raise InputError(f"{code.file} is missing, or has changed since the run began")
    return _imported(code)


@lru_cache  # so that two SPECs of one class give attacks that can be compared
def _imported(code: UserCode) -> Any:
    assert code.file is not None
    return import_from_file(code.file, code.name, f"{code.file.name}:{code.name}")


def name_of_code(found: Any) -> str:
    if isinstance(found, Configurable):
        given = found.model_dump(mode="json", exclude_unset=True)
        listed = ",".join(f"{key}={value}" for key, value in given.items())
        return f"{type(found).__name__}:{listed}".rstrip(":")
    return str(getattr(getattr(found, "func", found), "__name__", type(found).__name__))


def identify(found: Any) -> UserCode:
    """For code that was registered, installed or passed as an object."""
    if isinstance(found, Attack):  # its settings are stored apart
        found = type(found)
    return UserCode(name=name_of_code(found), file=None, hash=hash_code(found))


def make_attack(found: Any, code: UserCode, settings: Mapping[str, str], where: str) -> Attack:
    attack: Attack
    if isinstance(found, Attack):
        attack = found.model_copy()
    elif inspect.isclass(found):
        attack = _instance(found, Attack, settings, where)
    else:
        values = _arguments(found, ("clip", "rng"), settings, where)
        attack = FunctionAttack(**values)
        attack._function = partial(found, **values)
    if attack.access not in get_args(Access):
        raise InputError(f"{where}: set access to white-box, black-box or no-box")
    attack._user_code = code
    return attack


def make_defence(found: Any, code: UserCode, settings: Mapping[str, str], where: str) -> Defence:
    defence = UserDefence()
    if inspect.isclass(found):
        own = _instance(found, Defence, settings, where)
        defence._function, defence._description = own, own.describe()
    else:
        takes_rng = list(inspect.signature(found).parameters)[1:2] == ["rng"]
        given = ("clip", "rng") if takes_rng else ("clip",)
        function = partial(found, **_arguments(found, given, settings, where))
        defence._function = partial(_with_fixed_draws, function) if takes_rng else function
        defence._description = first_paragraph(found)
    defence._user_code = code
    return defence


def _with_fixed_draws(function: Function, clip: Clip) -> Any:
    """A defence must give the same clip each time."""
    return function(clip, np.random.default_rng(0))


def _instance(found: Any, base: type[Settings], settings: Mapping[str, str], where: str) -> Any:
    if not issubclass(found, base):
        raise InputError(f"{where}: make it a subclass of cabinbench.plugins.{base.__name__}")
    with running_user_code(where):
        return validate(found, settings, where=where)


def _arguments(
    function: Function, given: tuple[str, ...], settings: Mapping[str, str], where: str
) -> dict[str, Any]:
    """A value for each of the function's settings, of the type that its signature suggests."""
    with running_user_code(where):
        parameters = list(inspect.signature(function, eval_str=True).parameters.values())
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    last = named[len(given) - 1] if len(named) >= len(given) else None
    if not last or last.kind == last.KEYWORD_ONLY or last.default not in (last.empty, None):
        raise InputError(f"{where}: the function must take ({', '.join(given)}) first")
    own = {p.name.lower(): p for p in named[len(given) :]}
    values = {key: _value(text, own.get(key), where) for key, text in settings.items()}
    fields: dict[str, Any] = {
        key: (
            Any if p.annotation is p.empty else p.annotation,
            ... if p.default is p.empty else p.default,
        )
        for key, p in own.items()
    }
    if any(p.kind == p.VAR_KEYWORD for p in parameters):
        fields = dict.fromkeys(values, (Any, ...)) | fields
    with running_user_code(where):
        checked = validate(
            create_model("settings", __base__=Settings, **fields), values, where=where
        )
        checked.model_dump(mode="json")  # the run has to store them
    return {own[key].name if key in own else key: value for key, value in checked}


def _value(text: str, parameter: inspect.Parameter | None, where: str) -> Any:
    """An annotation converts the text later. Without one, the default shows what is meant."""
    if parameter is None:
        return _literal(text)
    if parameter.annotation is not parameter.empty or isinstance(parameter.default, str):
        return text
    value = _literal(text)
    if isinstance(value, str) and isinstance(parameter.default, int | float):
        raise InputError(
            f"{where}: {parameter.name} has a wrong value ({text!r}); "
            f"give one like its default, {parameter.default}"
        )
    return value


def _literal(text: str) -> Any:
    """A number, true or false if it reads as one, and otherwise the text."""
    for read in (int, float, lambda word: {"true": True, "false": False}[word.lower()]):
        with suppress(ValueError, KeyError):
            return read(text)
    return text
