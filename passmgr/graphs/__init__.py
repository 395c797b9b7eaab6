"""Graphs as arrays: the numpy interface of the Rust core.

`most_runs` and `partition_late` serve passmgr's other packages, and are no public API.
"""

from passmgr._core import MAX_EDGES, MAX_NODES
from passmgr.graphs._clusters import ClusterGraph
from passmgr.graphs._dag import Dag
from passmgr.graphs._errors import (
    CycleError,
    GraphError,
    InvalidPartitionError,
    InvalidScheduleError,
    LimitError,
    StageError,
)
from passmgr.graphs._memory import check_arena, check_memory, plan_arena, plan_memory
from passmgr.graphs._partition import (
    Partitioning,
    check_partition,
    most_runs as most_runs,
    partition,
    partition_late as partition_late,
)
from passmgr.graphs._placing import CostPlacement, place_by_cost, placement_cost
from passmgr.graphs._plans import CapacityError, InvalidPlanError, MemoryPlan
from passmgr.graphs._repeats import Repeats, check_repeats, find_repeats
from passmgr.graphs._stages import Stages, cut_stages
from passmgr.graphs._streams import Schedule, assign_streams, check_schedule

__all__ = [
    "MAX_EDGES",
    "MAX_NODES",
    "CapacityError",
    "ClusterGraph",
    "CostPlacement",
    "CycleError",
    "Dag",
    "GraphError",
    "InvalidPartitionError",
    "InvalidPlanError",
    "InvalidScheduleError",
    "LimitError",
    "MemoryPlan",
    "Partitioning",
    "Repeats",
    "Schedule",
    "StageError",
    "Stages",
    "assign_streams",
    "check_arena",
    "check_memory",
    "check_partition",
    "check_repeats",
    "check_schedule",
    "cut_stages",
    "find_repeats",
    "partition",
    "place_by_cost",
    "placement_cost",
    "plan_arena",
    "plan_memory",
]
