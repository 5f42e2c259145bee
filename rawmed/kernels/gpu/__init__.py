"""The kernels' GPU code. Only a GPU needs Triton, which comes with PyTorch's CUDA builds."""
