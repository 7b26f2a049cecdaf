"""The primitives, each with its type rule, evaluation, derivative and batching rule."""
