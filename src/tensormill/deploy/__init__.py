"""Models for programs without Python: libraries, with one C API on every target."""
