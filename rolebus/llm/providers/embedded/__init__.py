"""The embedded model: llama.cpp's server on loopback, over weights that are fetched once.

Importing this needs none of the `local` extra's packages; `serve` loads them when it has work for them.
"""
