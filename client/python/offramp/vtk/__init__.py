"""Pictures by VTK, as ready-made plugins, and steps as VTK's datasets. It needs the extra `vtk`.

[[plugin]]
python = "offramp.vtk"
function = "volume"
arguments = { variable = "temperature" }
"""

import importlib.util
from typing import TYPE_CHECKING

from .._errors import UnsupportedError
from ._pictures import isosurface, particles, volume

__all__ = ["LiveSource", "datasets", "isosurface", "particles", "volume"]

if importlib.util.find_spec("vtkmodules") is None:
    raise UnsupportedError("offramp.vtk needs VTK: install offramp with the extra `vtk`")

if TYPE_CHECKING:
    from ._grids import datasets
    from ._source import LiveSource
else:
    # On first use, so that only the node that draws loads VTK.
    def __getattr__(name):
        module = {"LiveSource": "._source", "datasets": "._grids"}.get(name)
        if module is None:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(module, __name__), name)
