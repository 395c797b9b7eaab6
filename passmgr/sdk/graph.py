"""Reading a graph: its nodes, bodies, constants, attributes and effects."""

from typing import TYPE_CHECKING

from passmgr._lazy import lazy_names

if TYPE_CHECKING:
    from passmgr.ir.analysis.attributes import (
        attribute as attribute,
        attributes_key as attributes_key,
        small_tensor_key as small_tensor_key,
        tensor_key as tensor_key,
    )
    from passmgr.ir.analysis.dag import node_dag as node_dag
    from passmgr.ir.analysis.effects import (
        RANDOM_OPS as RANDOM_OPS,
        Effect as Effect,
        opset_of as opset_of,
    )
    from passmgr.ir.analysis.flow import Flow as Flow
    from passmgr.ir.analysis.signatures import (
        Signatures as Signatures,
        digest as digest,
        members as members,
        type_signature as type_signature,
    )
    from passmgr.ir.control import is_after as is_after
    from passmgr.ir.protos import schema_of as schema_of
    from passmgr.ir.retyping import FLOATS as FLOATS
    from passmgr.ir.structure import (
        all_graphs as all_graphs,
        all_nodes as all_nodes,
        bodies as bodies,
        constant as constant,
        constant_of as constant_of,
        inner_nodes as inner_nodes,
        is_constant_node as is_constant_node,
        is_lazy as is_lazy,
        is_static as is_static,
        matches_op as matches_op,
        op_name as op_name,
        reads as reads,
        reads_only_shape as reads_only_shape,
        results as results,
    )
else:
    __getattr__ = lazy_names(__name__, __file__)
