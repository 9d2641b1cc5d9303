"""The suite for a real NVIDIA GPU. docs/testing.md says how to run it."""
