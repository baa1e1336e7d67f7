"""Keeping cameras' passwords out of what is printed or stored.

Of a URL only the scheme, the host and the plain start of the path are shown, since any other part
may be a secret. A file's name is never changed.
"""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from pathlib import PurePath
from typing import ParamSpec, TypeVar

from cabinbench.core.errors import CabinbenchError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_FLAGS = re.IGNORECASE | re.DOTALL
_SCHEME = r"[a-z][a-z0-9+.-]+:/+"
_IP = r"(?:\d{1,3}(?:\.\d{1,3}){3}|\[[\w:.%]+\]|localhost)"
_HOST = rf"(?:{_IP}|[\w.-]*)(?::PORT|:\d*)?(?=[/?#;]|\Z)"  # PORT is in our own advice
_EXCERPT_OR_TRACK = r"(?:#\d+|#/[\w/]+|@[\d.]+-[\d.]*)*\Z"
_FILE_TYPE = (
    r"\.(?:mp4|m4v|mov|mkv|webm|avi|m2?ts|ts|mpe?g|flv|wmv|asf|3gp|ogv|gif|y4m|dav|h?26[45]|hevc|"
    r"mjpe?g|mcap|bag|db3|jpe?g|png|csv|tsv|txt|xlsx|jsonl?|ya?ml|onnx|html)"
)
# A URL without its scheme: a login before a host and a port or path, or else a query.
_SURELY_A_URL = r"(?:\w*\W?//)?[^\s/:]*:\S.*@[\w.-]+(?::\d|/)|\S*\?\w+="
# Weaker signs, which a file's name may have too: a login, a host before a path, or `&pwd=`.
_LIKELY_A_URL = (
    rf"[^\s:]*:\S.*@|(?:{_IP}|[\w.-]+:\d+|rtsps?\W*|https?\W*)[/?]|\S*[/&_;]p(?:ass)?w\w*="
)

# GStreamer pipelines, as in `rtspsrc location=URL user-pw=SECRET ! decodebin`.
_SECRET_PROPERTY = r"(?:\A|\s)[\w-]*(?:pwd?|pass|password|passphrase|token|secret)\s*="
_PIPELINE = rf"{_SECRET_PROPERTY}|=.*\s!\s|\s!\s.*="
_PLAIN_PROPERTIES = (
    "address|bitrate|device|drop|flip-method|format|framerate|height|host|is-live|latency|"
    "max-buffers|name|num-buffers|pattern|port|protocols|quality|sensor-id|sensor-mode|sync|width"
)
# A value that isn't quoted may still hold a space, so it runs to the next property or element.
_VALUE = r"""(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|["'].*|).*?(?=\s+[\w:-]+\s*=|\s+!\s|\Z)"""

# Messages: a login that holds a space, a word within any quotes, and the signs of an address.
_LOGIN_WITH_SPACES = rf"({_SCHEME})[^\s/:@]*:(?!\d+\b)(?:(?![,:;] )[^@])*@"
_WORD = r"""(['"(]*)(\S+?)(['")]*[:;,.]?)(?=\s|\Z)"""
_ADDRESS_SIGNS = rf":/|//|:.*@(?:{_IP}|[\w.-]+(?::\d|/))|\?\w+=|{_SECRET_PROPERTY}."


def redact(text: str) -> str:
    """An address or a GStreamer pipeline without its secrets. Doing it twice changes nothing."""
    unnumbered = re.sub(r" #\d+\Z", "", text)  # as `source_names` gives them
    if unnumbered != text and redact(unnumbered) == unnumbered:
        return text
    if text[:4].lower() == "gst:":
        return text[:4] + _redact_pipeline(text[4:])
    if "://" not in text and os.path.lexists(re.sub(_EXCERPT_OR_TRACK, "", text)):
        return text
    if scheme := re.match(rf"[^\s:=@]*?{_SCHEME}", text, _FLAGS):
        return scheme[0] + _redact_url(text[scheme.end() :])
    is_file = re.search(_FILE_TYPE + _EXCERPT_OR_TRACK, text, _FLAGS)
    if re.search(_PIPELINE, text, _FLAGS) and (not is_file or " ! " in text):
        return _redact_pipeline(text)
    if re.match(_SURELY_A_URL if is_file else f"{_SURELY_A_URL}|{_LIKELY_A_URL}", text, _FLAGS):
        mistyped_scheme = re.match(r"\w*\W?[/\\]{2}", text)
        start = mistyped_scheme.end() if mistyped_scheme else 0
        return text[:start] + _redact_url(text[start:])
    return re.sub(rf"({_SCHEME})(.*)", lambda url: url[1] + _redact_url(url[2]), text, flags=_FLAGS)


def redact_message(text: str, arguments: Iterable[object] = ()) -> str:
    """A sentence without the secrets of the addresses in it.

    A URL is taken to end at a space. Only as one of the user's `arguments` is it known whole.
    """
    for argument in sorted(map(str, arguments), key=len, reverse=True):
        given = re.sub(r"\A--[\w-]+=", "", argument)
        if (shown := redact(given)) != given:
            for form in (given, str(PurePath(given))):  # a path has one slash for two
                text = text.replace(form, shown).replace(repr(form)[1:-1], shown)
    text = re.sub(_LOGIN_WITH_SPACES, _redact_login, text, flags=_FLAGS)
    return re.sub(_WORD, _redact_word, text)


def source_names(addresses: Sequence[str]) -> list[str]:
    """A name for each address. Those that would look the same get ` #1`, ` #2` and so on.

    They are numbered by their settings, as in `channel=2`, so the order given doesn't matter. A
    hash would do that too, but would let its reader try passwords against it.
    """

    def order(index: int) -> tuple[list[int], str]:
        return [int(n) for n in re.findall(r"=(\d{1,3})(?!\d)", addresses[index])], addresses[index]

    shown = [redact(address) for address in addresses]
    names, seen = shown.copy(), Counter[str]()
    for index in sorted(range(len(addresses)), key=order):
        seen[shown[index]] += 1
        if shown.count(shown[index]) > 1:
            names[index] += f" #{seen[shown[index]]}"
    return names


def keeps_secrets(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorate a function so that its errors don't repeat the secrets in its arguments."""

    @wraps(function)
    def guarded(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        try:
            return function(*arguments, **options)
        except (CabinbenchError, OSError) as error:
            given = [
                item
                for value in (*arguments, *options.values())
                for item in (value if isinstance(value, list | tuple) else [value])
                if isinstance(item, str | PurePath)
            ]
            if (shown := redact_message(str(error), given)) == str(error):
                raise
            raise type(error)(shown) from None

    return guarded


def _redact_login(login: re.Match[str]) -> str:
    return f"{login[1]}***@" if " " in login[0] else login[0]


def _redact_word(word: re.Match[str]) -> str:
    return word[1] + redact(word[2]) + word[3] if re.search(_ADDRESS_SIGNS, word[2]) else word[0]


def _redact_url(rest: str) -> str:
    """What follows a URL's scheme, with its login, its query and any settings hidden."""
    # People paste passwords that hold @, / or ?, so the login runs to the last @. But that @ may
    # also be in the query, and where both readings are possible nothing is shown.
    login, at, place = rest.rpartition("@")
    if re.search(rf"(?:\A|@){_HOST}[^@]*?[?#;=]", login, _FLAGS):
        certain = re.match(rf"(?:([^/?#]*)(@))?((?={_IP}{_HOST}|\A[\w.-]+[/?#]).*)", rest, _FLAGS)
        if not certain:
            return "***"
        login, at, place = certain.groups("")
    if not (host := re.match(_HOST, place, _FLAGS)):
        return "***"
    path = place[host.end() :]
    # Some cameras take their settings in the path, as in /user=admin_password=x_channel=1.
    path = re.sub(r"([?#;]).*|(/)[^/?#;]*(?:[=&:@]|%3[DF]).*", r"\1\2***", path, flags=_FLAGS)
    return ("***" if login else "") + at + host[0] + path


def _redact_pipeline(text: str) -> str:
    """Any element may take a secret, so only the values of well-known properties are shown."""

    def shown(match: re.Match[str]) -> str:
        if match["plain"]:
            return match[0]
        if match["key"] and not re.match(r"(?:location|ur[il])\s*=", match["key"]):
            return match["key"] + "***"
        address = match["value"].replace("\\", "").strip("\"'")
        hidden = redact(address)
        return match[0] if hidden == address else (match["key"] or "") + hidden

    plain = rf"(?P<plain>(?:{_PLAIN_PROPERTIES})\s*=\s*[\w()/.:-]+(?=[\s,!]|\Z))"
    other = rf"(?:(?P<key>[\w-]+\s*=\s*)|(?={_SCHEME}))(?P<value>{_VALUE})"
    return re.sub(rf"(?<![\w-])(?:{plain}|{other})", shown, text, flags=_FLAGS)
