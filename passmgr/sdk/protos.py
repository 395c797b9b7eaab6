"""Models as ONNX protos, for a vendor's compiler."""

from typing import TYPE_CHECKING

from passmgr._lazy import lazy_names

if TYPE_CHECKING:
    from passmgr.ir.protos import (
        graphs_of as graphs_of,
        nested_graphs as nested_graphs,
        nodes_of as nodes_of,
        opsets as opsets,
        plain_domain as plain_domain,
        replace_nodes as replace_nodes,
    )
    from passmgr.ir.writing import to_proto as to_proto
else:
    __getattr__ = lazy_names(__name__, __file__)
