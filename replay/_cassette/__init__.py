"""The stored case, and the way between it and a file.

Cassette  <->  document (plain data; see docs/format.md)  <->  bytes  <->  file
      reading, writing                       json_text, packed      files, atomic
"""
