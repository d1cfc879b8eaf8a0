"""Back ends: they translate lowered functions, and decide nothing."""
