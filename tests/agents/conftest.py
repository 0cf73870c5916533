import os

import pytest

QUIET = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "LANGSMITH_TRACING": "false",
    "PYDANTIC_AI_NO_BANNER": "1",
}


@pytest.fixture(scope="module", autouse=True)
def quiet_libraries():
    """Wider than `scratch_folder`, since a recording is shared by the tests of a module."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("REPLAY_", "LANGCHAIN_")) or name.upper().endswith("_PROXY"):
                patch.delenv(name)
        for name, value in QUIET.items():
            patch.setenv(name, value)
        yield
