"""`--help` for the commands whose settings are a config file with comments."""

from espalier.settings.components import CONFIGS


def print_help(arguments: list[str], *patterns: str) -> None:
    if {"-h", "--help"} & set(arguments):
        print(*(file.read_text() for pattern in patterns for file in sorted(CONFIGS.glob(pattern))), sep="\n")
        raise SystemExit(0)
