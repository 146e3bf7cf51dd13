"""The verbs on PyTorch's tensors, through the kernels in csrc/tensors. Importing a module of this
package loads PyTorch."""
