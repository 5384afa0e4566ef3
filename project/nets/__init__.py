"""Plain nn.Modules. Each takes images with values from 0 to 1 and normalises them itself."""
