"""Many runs at once: sweeps, reports and loss landscapes."""
