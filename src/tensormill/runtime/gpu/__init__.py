"""Running on GPUs: one interface, a driver for each API, and what all of them share."""
