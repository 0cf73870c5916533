"""A refund agent, with what it takes to run, record and test it. See README.md."""
