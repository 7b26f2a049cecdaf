"""NVIDIA's libraries behind one interface, and their stand-ins on the simulator."""
