"""The PyTorch importer. One table of converters, for ATen's operators, serves every way in."""

# ruff: noqa: E402
from tensormill.base.extras import require_extra
from tensormill.base.surface import publish

require_extra("torch", "the PyTorch importer")

from tensormill.frontend.torch import (
    elementwise,
    indexing,
    layers,
    random_numbers,
    recurrent,
    reductions,
    shapes,
    signals,
    windows,
)
from tensormill.frontend.torch.dynamo import FallbackWarning, relax_dynamo
from tensormill.frontend.torch.exported import from_exported_program
from tensormill.frontend.torch.traced import dynamo_capture_subgraphs, from_fx

__getattr__, __dir__ = publish(__name__, modules="dynamo")
