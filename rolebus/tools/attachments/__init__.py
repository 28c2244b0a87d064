"""Reads attachments. `reader.py` and the modules that it imports run in a process of their own."""
