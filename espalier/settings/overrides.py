"""`key=value` words from the command line, in Hydra's grammar."""

import copy
import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from espalier.errors import UserError, did_you_mean
from espalier.settings.components import TARGET, Config

_REPLACED_WHOLE = ("custom_augmentation", "custom_loss", "custom_reader", "senses")


def quoted(word: str) -> str:
    """Hydra wants quotes around a value with accents, brackets or `=`. Real paths have these, so add the quotes."""
    key, _, value = word.partition("=")
    if word.startswith("-") or not value:
        return word
    try:
        OverridesParser.create().parse_override(word)
    except HydraException:
        if value.startswith("[") and value.endswith("]"):
            return f"{key}=[{','.join(_in_quotes(item.strip()) for item in value[1:-1].split(','))}]"
        return f"{key}={_in_quotes(value)}"
    return word


def _in_quotes(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def parse(words: Iterable[str]) -> dict[str, Any]:
    """The value of each dotted key."""
    values = {}
    for word in words:
        try:
            override = OverridesParser.create().parse_override(quoted(word))
        except HydraException as error:
            raise UserError(f"Cannot understand '{word}'. Settings are written key=value.") from error
        if override.is_sweep_override():
            raise UserError(f"'{word}' has several values. Write a list as [a,b]; put a text with commas in quotes.")
        values[override.key_or_group] = override.value()
    return values


def keys_set_by(values: Config) -> set[str]:
    """The dotted keys of `values`, and of everything inside those that are mappings."""
    return {*values, *flatten(values)}


def flatten(config: Config, prefix: str = "") -> dict[str, Any]:
    """The value of each dotted key."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def refuse_unused(typed: Iterable[str], reasons: Mapping[str, str]) -> None:
    """`reasons` says, for a dotted key or a whole group, why it would have no effect."""
    for key in typed:
        if reason := reasons.get(key) or reasons.get(key.partition(".")[0]):
            raise UserError(f"{key} would have no effect: {reason}. Leave it out.")


def unknown_setting(key: str, known: Collection[str]) -> str:
    """A message for a dotted key that does not exist. It lists the settings of the nearest group that does."""
    group = key.rpartition(".")[0]
    while group and not any(other.startswith(f"{group}.") for other in known):
        group = group.rpartition(".")[0]
    prefix = f"{group}." if group else ""
    members = (other.removeprefix(prefix) for other in known if other.startswith(prefix))
    names = dict.fromkeys(member.partition(".")[0] for member in members)
    names.pop(TARGET, None)
    place = f" under {group}" if group else ""
    return f"There is no setting {key}.{did_you_mean(key, known)} The settings{place} are {', '.join(names)}."


def as_words(settings: Mapping[str, object]) -> list[str]:
    """Python's keyword arguments as a command line's words. A dict stands for the settings of a group."""
    words = []
    for key, value in settings.items():
        if isinstance(value, Mapping) and "." not in key:  # whole, `data={...}` would be taken for a choice of file
            words += [f"{key}.{name}={_as_typed(member)}" for name, member in value.items()]
        else:
            words.append(f"{key}={_as_typed(value)}")
    return words


def _as_typed(value: object) -> str:
    """A text stays without quotes where it can, as a user would type it."""
    if isinstance(value, str | os.PathLike):
        text = os.fspath(value)
        with suppress(UserError):
            if parse([f"key={text}"])["key"] == text:
                return text
    return _in_grammar(value)


def _in_grammar(value: object) -> str:
    if isinstance(value, str | os.PathLike):
        return _in_quotes(os.fspath(value))
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{_in_grammar(member)}" for key, member in value.items()) + "}"
    if isinstance(value, Iterable):
        return "[" + ",".join(map(_in_grammar, value)) + "]"
    return "null" if value is None else str(value)


def apply(config: Config, values: dict[str, Any]) -> Config:
    """A copy with `values` set. This is plain data: a `${...}` that came with a checkpoint is never resolved.

    A mapping is merged into the group that it names. A plug-in is replaced whole, and can be set to None.
    """
    changed = copy.deepcopy(config)
    for key, value in values.items():
        *groups, name = key.split(".")
        node: Any = changed
        for group in groups:
            node = node.get(group) if isinstance(node, dict) else None
        if not isinstance(node, dict) or name not in node:
            raise UserError(unknown_setting(key, flatten(config)))

        is_group = isinstance(node[name], dict) and node[name] and name not in _REPLACED_WHOLE
        if not is_group:
            node[name] = value
        elif isinstance(value, dict):
            changed = apply(changed, {f"{key}.{member}": setting for member, setting in value.items()})
        else:
            raise UserError(f"{key} is a group of settings. Set one of them: {', '.join(node[name])}.")
    return changed
