"""The encoder's operations as kernels, for float32 on a CPU. Elsewhere torch's own are used."""
