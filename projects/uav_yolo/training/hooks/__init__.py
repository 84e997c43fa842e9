"""The hooks that the default runtime config names."""
