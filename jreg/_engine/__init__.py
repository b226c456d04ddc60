"""Host loops that drive the kernels. Nothing here sees pandas."""
