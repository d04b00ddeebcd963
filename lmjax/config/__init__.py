"""Settings, presets and plug-in names. Imports no JAX."""
