import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F
from torch.testing import assert_close

from benchmarks.dense import DenseDetector
from espalier.backbones.winograd import WinogradConv
from espalier.errors import UserError
from espalier.io.cache import Cache
from tests import twins
from yolo9000.darknet import darknet19
from yolo9000.darknet.darknet19 import ConvBlock, Darknet19, reorg
from yolo9000.models.anchor_heads import AnchorHead
from yolo9000.models.detector import Detector
from yolo9000.models.loss import region_loss


def narrow(weights=None, passthrough=False):
    return Darknet19(width=0.125, passthrough=passthrough, weights=weights and str(weights))


def stored_floats(*modules):
    return sum(t.numel() for module in modules for name, t in module.state_dict().items() if "num_batches" not in name)


def test_sizes_are_those_of_darknets_files(tree9k):
    head = AnchorHead(1024, torch.ones(3, 2), tree9k)
    assert stored_floats(Darknet19(width=1, passthrough=False, weights=None), head) - 6 == 48_807_501


def test_reorg_matches_darknet(shared):
    recorded = np.load(shared / "reference/darknet/narrow.npz")
    reorganised = reorg(torch.from_numpy(recorded["reorg_in"])[None].contiguous(memory_format=torch.channels_last))
    np.testing.assert_array_equal(reorganised[0], recorded["reorg_out"])


@pytest.mark.parametrize("passthrough", [False, True])
def test_fusing_batch_norm_changes_nothing(passthrough):
    torch.manual_seed(0)
    network, images = Darknet19(width=0.5, passthrough=passthrough, weights=None), torch.rand(2, 3, 96, 160)
    network(images).sum().backward()
    assert all(parameter.grad is not None for parameter in network.parameters())
    features = network.fused(torch.float32)(images)
    assert features.shape == (2, 512, 3, 5)
    assert_close(features, network.eval()(images), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(("kernel", "step"), [(3, 4), (3, 5), (5, 4)])
@pytest.mark.parametrize("many_tiles", [1, 10**9], ids=["as a convolution", "as a matrix product"])
@given(twins.seeds, st.integers(1, 3), st.integers(10, 19), st.integers(10, 19))
def test_winograd_equals_direct_convolution(monkeypatch, many_tiles, kernel, step, seed, batch, height, width):
    monkeypatch.setattr("espalier.backbones.winograd.MANY_TILES", many_tiles)
    torch.manual_seed(seed)
    conv, x = WinogradConv(64, 8, kernel, step=step), torch.randn(batch, 64, height, width, requires_grad=True)
    ours, direct = conv(x), F.conv2d(x, conv.weight, padding=kernel // 2)
    assert "Winograd" in ours.grad_fn.name()
    assert_close(ours, direct, rtol=0, atol=5e-5)
    gradient, inputs = torch.randn_like(direct) / 10, (x, conv.weight)
    assert_close(*(torch.autograd.grad(y, inputs, gradient) for y in (ours, direct)), rtol=0, atol=2e-4)


def test_the_benchmarks_baseline_does_the_same_work():
    torch.manual_seed(0)
    detector = Detector(narrow(), None, twins.random_head(5, channels=128)).eval()
    images, targets = (
        torch.randint(256, (5, 96, 96, 3), dtype=torch.uint8),
        twins.random_targets(1, 5, len(detector.head.tree)),
    )
    assert len(targets.boxes) * len(targets.label_images)
    results = []
    for model in (detector, DenseDetector(detector).eval()):
        loss = sum(region_loss(model(images), model.head, targets, twins.loss_settings(), True).values())
        results.append([loss, *torch.autograd.grad(loss, list(model.parameters()))])
    assert_close(*results, rtol=1e-3, atol=1e-3)


def write_weights(path, header=(0, 2, 0, 123, 0), extra=0):
    """A file in darknet's order, and the network that it came from."""
    network, parts = narrow(), []
    for block in (module for module in network.modules() if isinstance(module, ConvBlock)):
        norm = block.norm
        for tensor in (norm.bias, norm.weight, norm.running_mean, norm.running_var):
            parts.append(tensor.data.uniform_(0.5, 1.5))
        parts.append(block.conv.weight.data.flatten())
    path.write_bytes(np.array(header, "<i4").tobytes() + torch.cat([*parts, torch.ones(extra)]).numpy().tobytes())
    return network


@pytest.mark.parametrize(("header", "extra"), [((0, 2, 0, 123, 0), 0), ((0, 1, 0, 123), 1000)])
def test_weights_load_from_both_header_versions(tmp_path, header, extra):
    source = write_weights(tmp_path / "a.weights", header, extra)
    network = narrow(tmp_path / "a.weights").to(memory_format=torch.channels_last)
    network.load_pretrained(Cache(tmp_path))
    assert_close(network.state_dict(), source.state_dict())


def test_weights_that_do_not_fit_are_refused(tmp_path):
    write_weights(tmp_path / "a.weights")
    with pytest.raises(UserError, match="for this backbone"):
        Darknet19(width=0.1, passthrough=False, weights="a.weights").load_pretrained(Cache(tmp_path))
    for length in (0, 10, 5001):
        (tmp_path / "short.weights").write_bytes((tmp_path / "a.weights").read_bytes()[:length])
        with pytest.raises(UserError, match="cut short"):
            narrow("short.weights").load_pretrained(Cache(tmp_path))


def test_pretrained_weights_are_downloaded_once(tmp_path, monkeypatch):
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(darknet19, "PRETRAINED_URL", f"http://127.0.0.1:{server.server_port}/a.weights")
    monkeypatch.setattr(darknet19, "MIRRORS", [f"http://127.0.0.1:{server.server_port}/moved/a.weights"])
    (tmp_path / "moved").mkdir()
    cache = Cache(tmp_path / "cache")
    with server:
        with pytest.raises(UserError, match=r"backbone\.weights=none"):
            narrow("pretrained").load_pretrained(cache)
        for place in ("a.weights", "moved/a.weights"):
            (tmp_path / place).write_text("<html>Try again later</html>")
        with pytest.raises(UserError, match="cut short"):
            narrow("pretrained").load_pretrained(cache)
        source = write_weights(tmp_path / "moved/a.weights")
        narrow("pretrained").load_pretrained(cache)
        server.shutdown()
    network = narrow("pretrained")
    network.load_pretrained(cache)
    assert_close(network.state_dict(), source.state_dict())
