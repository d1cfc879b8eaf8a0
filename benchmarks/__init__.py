"""Races tensormill against ONNX Runtime and OpenVINO: `python -m benchmarks`."""
