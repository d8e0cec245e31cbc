"""The arrays that users retain stay current, and their writes reach the net."""

from hypothesis import settings

from tests.support.engine_comparison import TunedAgainstPlain

TestTunedAgainstPlain = TunedAgainstPlain.TestCase
TestTunedAgainstPlain.settings = settings(stateful_step_count=20)
