"""A pytest plugin for `scripts/test --quick`, which leaves out the slow files.

They are the ones that start a browser, a framework, or many processes. They are not even collected,
since importing the SDKs is much of their cost.
"""

SLOW = """
    adapters/test_botocore.py adapters/test_guard.py adapters/test_hooking.py
    agents
    captures/test_processes.py captures/test_s3.py captures/test_workflow.py
    cassette/test_atomic.py cassette/test_damage.py cassette/test_fuzz.py cassette/test_har.py
    cassette/test_limits.py cassette/test_vcr_corpus.py cassette/test_vcr_exchange.py
    cassette/test_vcr_persister.py
    cli/test_find.py cli/test_output.py cli/test_trial.py
    diff/test_scale.py
    experiments
    imports/test_playing.py
    matching/test_background.py
    playback/test_scale.py
    promote/test_promote.py
    providers/test_against_sdks.py
    proxy
    pytest_plugin
    redaction/test_properties.py redaction/test_replaying.py
    reports/html
    review
    run/test_unseen_children.py
    sockets
    stacks
    test_corpus.py test_demo.py test_docs.py test_editors.py test_skips.py
""".split()  # noqa: SIM905


def pytest_ignore_collect(collection_path, config):
    tests = config.rootpath / "tests"
    return any(collection_path == tests / name for name in SLOW) or None
