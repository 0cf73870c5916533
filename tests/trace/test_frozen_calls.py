"""The call of a frozen function reads as a call in a trace, and not as HTTP."""

import pytest

import replay


@replay.frozen
def reset(user, password):
    if not user:
        raise KeyError(user)


def test_a_failure_shows_each_call_with_its_arguments_and_no_secret(scratch_folder):
    with replay.use("c.json", record="all") as run:
        reset("ann", password="Fj0rd2291xQ")
        with pytest.raises(KeyError):
            reset("", password="Fj0rd2291xQ")
    for trace in (run.trace, replay.load("c.json").trace):
        returned, raised = [line for line in str(trace).splitlines() if "reset" in line]
        assert returned.strip().startswith("frozen ")
        assert 'reset(user="ann", password=' in returned
        assert returned.endswith(")")
        assert raised.endswith(") raised")
        assert "Fj0rd" not in str(trace)
