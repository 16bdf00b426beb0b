"""The diagnostics and advice of `clicksift doctor`."""
