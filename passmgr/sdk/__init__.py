"""What the built-in passes and engines are written with, and plugins may be too."""
