"""Drivers, programs, memory and command queues. Only this folder uses pyopencl."""
