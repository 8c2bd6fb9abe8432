"""Downloading a file of pretrained weights. `Cache.download` keeps the result."""

import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path

import torch

from espalier.errors import UserError
from espalier.io.console import say

SILENT_SECONDS = 60  # without an answer, after which a download has failed


def download_weights(urls: Sequence[str], file: Path, check: Callable[[Path], object]) -> None:
    """Try the addresses in turn, until `check` accepts the file. If none works, the last one's error is raised."""
    *earlier_urls, last_url = urls
    for url in earlier_urls:
        with suppress(UserError):
            _download(url, file)
            check(file)
            return
    _download(last_url, file)
    check(file)


def _download(url: str, file: Path) -> None:
    say(f"Downloading {url}")
    checksum = torch.hub.HASH_REGEX.search(file.name)  # torchvision puts the start of the checksum into the name
    usual_timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(SILENT_SECONDS)
    try:
        torch.hub.download_url_to_file(url, str(file), hash_prefix=checksum[1] if checksum else None)
    except (OSError, HTTPException, RuntimeError) as error:
        raise UserError(
            f"Cannot download {url} ({error}). Fetch it elsewhere and set backbone.weights=FILE, "
            "or start from random weights with backbone.weights=none."
        ) from error
    finally:
        socket.setdefaulttimeout(usual_timeout)
