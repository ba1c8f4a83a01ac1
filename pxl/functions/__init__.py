"""What to run: modules, signatures, shape inference, and lowering to OpenCL C."""
