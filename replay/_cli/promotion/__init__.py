"""The parts of `replay promote`.

captures -> joining -> the cassette
         -> turns   -> calls -> source -> the test

`project` says where both go, `agents` how the agent is called, `marker` which settings the test
needs, and `notes` what the user should hear.
"""
