import re

import pytest

from passmgr.cli import _MODULES

PAGES = ["", *_MODULES, "options show", "options export", "options help", "options schema"]


@pytest.mark.parametrize("command", PAGES)
def test_the_help_shows_no_value_after_a_plain_flag(command, cli):
    outcome = cli(*command.split(), "--help")
    assert outcome.status == 0
    assert "--help" in outcome.out
    assert not re.search(r"<bool>|Usage:.*\{", outcome.out)
