"""The CPU target: its schedule, source, routines, compiler and runtime."""
