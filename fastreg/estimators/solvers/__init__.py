"""Ways from a Factor to coefficients."""
