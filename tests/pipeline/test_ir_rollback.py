"""An adapter that cannot undo a pass says so."""

import pytest

import passmgr
from passmgr.errors import PipelineError
from passmgr.pipeline import IrAdapter, register_ir


class Terms(list):
    pass


class Adapter(IrAdapter):
    def copy(self, unit):
        return Terms(unit)

    def lines(self, unit):
        return map(str, unit)

    def fault(self, unit):
        return None


class Spoil(passmgr.Pass):
    name, works_on = "spoil", Terms

    def run(self, unit, ctx):
        unit.clear()
        raise ValueError("half done")


def test_a_rollback_that_restores_nothing_is_an_error():
    register_ir(Terms, Adapter())
    with pytest.raises(PipelineError, match="Give Adapter a method `restore`"):
        passmgr.PassManager.parse("try(spoil)", passes=[Spoil]).run(Terms([1]))


def test_the_class_of_an_adapter_is_refused():
    with pytest.raises(PipelineError, match="needs an instance of IrAdapter"):
        register_ir(Terms, Adapter)
