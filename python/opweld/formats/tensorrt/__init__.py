"""NVIDIA's `*_PluginConfig.yaml` and its golden data."""
