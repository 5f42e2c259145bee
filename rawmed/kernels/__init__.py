"""What the libraries do badly. Each kernel has a short reference that defines it, and native code."""
