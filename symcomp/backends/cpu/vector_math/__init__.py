"""Scalar functions written as LLVM IR that the loop vectorizer can widen.

Each is a plain Python function of `tracing.Value`s, and running it emits its instructions.
"""
