"""Building an engine on ONNX Runtime, or on one of its providers."""

from typing import TYPE_CHECKING

from passmgr._lazy import lazy_names

if TYPE_CHECKING:
    from passmgr.engines.onnxruntime import libraries as libraries
    from passmgr.engines.onnxruntime.asking import Answer as Answer, Reply as Reply
    from passmgr.engines.onnxruntime.engine import OnnxRuntimeEngine as OnnxRuntimeEngine
    from passmgr.engines.onnxruntime.libraries import is_file_name as is_file_name
    from passmgr.engines.onnxruntime.plugin import (
        MODEL as MODEL,
        PluginEngine as PluginEngine,
        assigned as assigned,
    )
    from passmgr.engines.onnxruntime.pooled import PooledSession as PooledSession
    from passmgr.engines.onnxruntime.provider import ProviderEngine as ProviderEngine
    from passmgr.engines.onnxruntime.sequences import SequenceSession as SequenceSession
else:
    __getattr__ = lazy_names(__name__, __file__)
