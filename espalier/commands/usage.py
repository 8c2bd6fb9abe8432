"""`--help` for the commands whose settings are a config file with comments."""

from espalier.settings.components import CONFIGS


def asks_for_help(arguments: list[str]) -> bool:
    return "-h" in arguments or "--help" in arguments


def print_help(arguments: list[str], *patterns: str) -> None:
    if asks_for_help(arguments):
        print(*(file.read_text() for pattern in patterns for file in sorted(CONFIGS.glob(pattern))), sep="\n")
        raise SystemExit(0)
