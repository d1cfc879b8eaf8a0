"""TVM 0.19's APIs that later releases dropped, as doors onto the one core.

Programs reach them under TVM's names, such as `tensormill.relay`; `base/aliases.py` lists those.
"""
