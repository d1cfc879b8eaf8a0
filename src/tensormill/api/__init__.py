"""The short way in: a model file in, a `Model` out."""
