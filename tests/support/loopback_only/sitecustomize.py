"""Python imports this at start-up in each child process of the test suite."""

import os
import runpy

runpy.run_path(os.path.join(os.path.dirname(__file__), "__init__.py"))["enforce"]()
